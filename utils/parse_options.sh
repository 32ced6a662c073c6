# shellcheck shell=bash
# Source this after setting defaults: `--foo-bar value` then sets $foo_bar, which must exist already.
# Each `--config FILE` is read first, as shell, so the command line wins. Values are never evaluated.

parse_options_fail() {
  echo "$0: $1" >&2
  exit 1
}

parse_options_words=("$@") parse_options_configs=()
for ((parse_options_at = 0; parse_options_at < $# - 1; parse_options_at++)); do
  if [ "${parse_options_words[parse_options_at]}" = --config ]; then
    config=${parse_options_words[parse_options_at + 1]}
    [ -f "$config" ] || parse_options_fail "--config: there is no file '$config'"
    parse_options_configs+=("$config")
    eval "$(sed -e $'1s/^\xef\xbb\xbf//' -e $'s/\r$//' <"$config")" # as Windows saves it, too
  fi
done

while [ $# -gt 0 ]; do
  case $1 in
    --help | -h)
      printf '%s\n' "${help_message:-No help found.}" >&2
      exit 0
      ;;
    --*=*) parse_options_fail "options take the form --name value, but got '$1'" ;;
    --*)
      parse_options_name=${1#--}
      parse_options_name=${parse_options_name//-/_}
      [[ $parse_options_name =~ ^[A-Za-z_][A-Za-z0-9_]*$ && -n ${!parse_options_name+set} ]] ||
        parse_options_fail "invalid option $1 (see --help)"
      [ $# -ge 2 ] || parse_options_fail "$1 needs a value"
      [[ ! ${!parse_options_name} =~ ^(true|false)$ || $2 =~ ^(true|false)$ ]] ||
        parse_options_fail "$1 takes true or false, but got '$2'"
      printf -v "$parse_options_name" %s "$2"
      shift 2
      ;;
    *) break ;;
  esac
done

[ -n "${cmd-unset}" ] || parse_options_fail "--cmd is empty; is train_cmd set in cmd.sh?"
