#!/usr/bin/env bash
# From audio to speaker embeddings and decisions. A rerun redoes only what has changed.
#   ./run.sh                    a demo on synthetic voices, with no download
#   ./run.sh --data my_audio    pretrained ECAPA
#   ./run.sh --data eval --train train --extractor ivector --nj 40 --cmd "queue.pl --mem 4G"
# Each stage is a few calls of steps, which have --help. Change or add to them: see docs/editing.md.
# shellcheck source-path=SCRIPTDIR
set -euo pipefail
recipe=$(dirname -- "${BASH_SOURCE[0]}")
. "$recipe/cmd.sh"
export train_cmd gpu_cmd=${cuda_cmd:-}

# Options (`--config FILE` reads them from name=value lines):
data=             # a Kaldi data directory, a folder <speaker>/**/<audio>, or a manifest: see docs/data.md
train=            # a corpus in any of those forms, to train the extractor and the back end on
enroll=           # a corpus in any of those forms, of speakers to score --data against
trials=           # a key, as Kaldi or the corpus has it; may be repeated. Without one all pairs, or a million of them
extractor=        # ecapa (default), another name from `voxstage models`, a hub id, or a model folder or file
task=speaker      # or lid, where the labels are languages; or cluster, to find the people in unlabelled audio
work=$recipe      # where data/, exp/ and cache/ go
tag=              # results go to exp/<tag>; the default differs whenever the results would
stage=0           # start here
stop_stage=99     # stop after this
force=false       # redo even what is up to date
nj=0              # parallel jobs; 0 is one for each core
cmd=$train_cmd    # run.pl, queue.pl or slurm.pl, with options
cuda_cmd=$gpu_cmd # the launcher for neural networks, if it is not --cmd
device=auto       # or cpu, cuda, cuda:N
precision=float32 # or int8, for ECAPA and Kaldi's x-vectors on a CPU
skip_bad=false    # list unreadable utterances in `skipped` and go on
channel=          # of several: a number from 0, mix, or all for each alone; else the one with the speech
use_feats=false   # use the data's own feats.scp and vad.scp even though it has audio
vad=auto          # auto drops long pauses and skips audio without speech; true is the energy VAD; false keeps all
# Pretrained models:
cmvn=auto         # sliding, utterance or none; auto does as the model was trained
front_end=        # for an ONNX model that does not say: wespeaker, 3d-speaker or an fbank.conf
layer=-1          # for a plain encoder: the layer to pool; -1 chooses one
overrides=        # for a SpeechBrain model: YAML that overrides its hyperparameters
trust=false       # let a SpeechBrain hyperparameter file run any code that it names
# Models that are trained here:
mfcc_config=      # conf/mfcc.conf; conf/mfcc_lid.conf for lid; conf/fbank.conf for the neural kinds
vad_config=       # conf/vad.conf
num_gauss=0       # of the UBM; 0 fits it to the amount of speech
ivector_dim=0     # of the i-vectors; 0 fits it to the amount of speech
train_config=     # for train-xvector and train-ecapa; by default a file in conf/ that fits the data
init=             # a pretrained SpeechBrain model to fine-tune
augment=auto      # train on copies at other speeds and in other rooms too; auto does so under 20 hours
noise=            # a folder of noise, for augmentation
rirs=             # a folder of room impulse responses, for augmentation
# Scoring:
backend=auto      # cosine, centred, lda, wccn, plda or a folder; auto chooses on held-out speakers of --train
score_norm=auto   # none, s-norm or as-norm; auto is chosen with the back end
adapt=false       # adapt the back end to --data, without its labels
p_target=         # the prior of minDCF, 0.01 if not given; may be repeated
threshold=        # for cluster: the cosine down to which files are one person; else from --train or the data
# End of options.

. "$recipe/utils/stages.sh"
read_options "$@"
. "$recipe/path.sh"
begin_run # sets $dir (exp/<tag>), $prepared (data/<tag>.prepared), $sets and what else follows from the options
cmd_opts=(--cmd "$cmd" --force "$force")
nj_opts=(--nj "$nj" "${cmd_opts[@]}")
audio_opts=(--channel "$channel" --vad "$vad" --skip-bad "$skip_bad")
run_opts=(--device "$device" --precision "$precision" --trust "$trust")
model_opts=(--vad "$vad" --cmvn "$cmvn" --front-end "$front_end" --layer "$layer" --overrides "$overrides" "${run_opts[@]}")

if [ "$stage" -le 0 ] && [ "$stop_stage" -ge 0 ]; then
  begin_stage 0 "data and model" # The tables in $prepared are yours to edit. Your own folders are never written to.
  for set in $sets; do
    "$recipe"/local/prepare_data.sh --languages "$languages" --use-feats "$use_feats" --extractor "$pretrained" \
      --channel "$channel" "${model_opts[@]}" --force "$force" "${!set}" "$prepared/$set"
  done
  check_languages
  [ -z "$pretrained" ] || "$recipe"/steps/use_model.sh "${model_opts[@]}" --force "$force" "$pretrained" "$dir/pretrained"
  end_stage # The check comes after it, so that another key does not make this stage stale.
  [ -z "$trials" ] || "$recipe"/steps/check_trials.sh --enroll "${enroll:+$prepared/enroll}" "${keys[@]}" "$prepared/data" "$dir/log"
fi

if [ "$stage" -le 1 ] && [ "$stop_stage" -ge 1 ]; then
  begin_stage 1 features # A pretrained model brings its own front end: conf/ does not touch it.
  [ -n "$pretrained" ] || "$recipe"/steps/make_front_end.sh --vad-config "$vad_conf" --train "$train_data" \
    --force "$force" --use-feats "$use_feats" ${mfcc_config:+--stated true} "$feature_kind" "$feature_conf" "$features_of"
  for set in $sets; do
    "$recipe"/steps/make_features.sh --use-feats "$use_feats" "${audio_opts[@]}" "${nj_opts[@]}" \
      "$features_of" "$prepared/$set" "$dir/log"
  done
  end_stage
fi

if [ "$stage" -le 2 ] && [ "$stop_stage" -ge 2 ]; then
  begin_stage 2 extractor # $dir/extractor then serves as --extractor elsewhere.
  "$recipe"/steps/augment_data.sh --augment "$makes_copies" --force "$force" "$train_data" "$prepared/augmented"
  use_copies # if there are any: sets $with_copies, $vector_sets and $backend_data
  [ "$with_copies" = "$train_data" ] || "$recipe"/steps/make_features.sh "${audio_opts[@]}" "${nj_opts[@]}" \
    "$features_of" "$with_copies" "$dir/log"
  em_opts=(--fit-to-data true --device "$device" "${nj_opts[@]}")
  case $extractor in
    ivector)
      "$recipe"/steps/train_diag_ubm.sh --feat-type "$feat_type" --vad "$vad" --cmvn "$cmvn" "${em_opts[@]}" \
        "$with_copies" "$num_gauss" "$dir/diag_ubm"
      "$recipe"/steps/train_full_ubm.sh "${em_opts[@]}" "$with_copies" "$dir/diag_ubm" "$dir/full_ubm"
      "$recipe"/steps/train_ivector_extractor.sh --ivector-dim "$ivector_dim" "${em_opts[@]}" \
        "$dir/full_ubm/final.ubm" "$with_copies" "$dir/extractor"
      ;;
    train-ecapa | train-xvector) # steps/train_ecapa.sh or steps/train_xvector.sh
      "$recipe/steps/${extractor/-/_}.sh" --task "$task" --train-config "$train_config" --init "$init" --noise "$noise" \
        --rirs "$rirs" --fbank-config "$feature_conf" --vad-config "$vad_conf" --use-feats "$use_feats" \
        --augment "$augment" --channel "$channel" --cuda-cmd "$cuda_cmd" "${model_opts[@]}" "${nj_opts[@]}" \
        "$train_data" "$dir/extractor"
      ;;
    mfcc-stats) "$recipe"/steps/make_mfcc_stats.sh --vad "$vad" --cmvn "$cmvn" --force "$force" \
      "$train_data" "$dir/extractor" ;;
    *) "$recipe"/steps/use_model.sh "${model_opts[@]}" --force "$force" "$extractor" "$dir/extractor" ;;
  esac
  end_stage
fi

if [ "$stage" -le 3 ] && [ "$stop_stage" -ge 3 ]; then
  begin_stage 3 embeddings # embedding.scp is not normalised. Utterances without speech go to `skipped`.
  for set in $vector_sets; do
    "$recipe"/steps/extract_embeddings.sh --use-feats true --average false --cuda-cmd "$cuda_cmd" "${run_opts[@]}" \
      "${audio_opts[@]}" "${nj_opts[@]}" "$dir/extractor" "$prepared/$set" "${vectors[$set]}"
  done
  end_stage
fi

if [ "$stage" -le 4 ] && [ "$stop_stage" -ge 4 ]; then
  begin_stage 4 means # Normalise, average for each speaker, normalise again: spk_embedding.scp and num_utts.ark.
  for set in $sets; do
    "$recipe"/steps/average_embeddings.sh --group-by "$group_by" "${cmd_opts[@]}" "${vectors[$set]}"
  done
  end_stage
fi

if [ "$stage" -le 5 ] && [ "$stop_stage" -ge 5 ]; then
  begin_stage 5 "back end" # All go to $dir/backends, and the chosen one to $dir/backend.
  "$recipe"/steps/choose_backend.sh --task "$task" --train "$backend_data" --backend "$backend" \
    --score-norm "$score_norm" --adapt "$adapt" --enroll "${enroll:+$dir/enroll}" "${cmd_opts[@]}" "$dir" "$dir"
  end_stage
fi

if [ "$stage" -le 6 ] && [ "$stop_stage" -ge 6 ]; then
  begin_stage 6 scores
  "$recipe"/steps/score.sh --task "$task" "${score_opts[@]}" --enroll "${enroll:+$dir/enroll}" --compare "$dir/backends" \
    --threshold "$threshold" --labelled-only true "${cmd_opts[@]}" "$dir/backend" "$dir" "$dir"
  "$recipe"/steps/make_report.sh --extractor "$dir/extractor" "${cmd_opts[@]}" "$dir" "$dir"
  end_stage
fi
finish_run
