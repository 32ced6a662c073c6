"""The cached map, and the archives behind it."""

import os
from dataclasses import dataclass

import pytest
from hypothesis import given
from hypothesis import strategies as st

from voxstage.corpus.split import balanced_ranges
from voxstage.jobs.cache import Cache
from voxstage.jobs.cached_map import Computation, Context, Failure, Result, cached_map
from voxstage.jobs.journal import payloads
from voxstage.keys import key_of


class Repeat(Computation):
    """A word gives itself and its double. One that starts with ! fails."""

    kind, signature = "words", "s"

    def name(self, item):
        return item

    def keys(self, item):
        return [f"{item}1", f"{item}2"]

    def weights(self, items):
        return [1] * len(items)

    def compute(self, items, worker):
        for word in items:
            if word.startswith("!"):
                yield Failure(word, "it\nfails")
            else:
                yield from (Result(f"{word}{times}", word.encode() * times, times, "é") for times in (1, 2))


def mapped(folder, words, force=False):
    results = cached_map(Repeat(), words, Context(Cache(folder, folder), folder, force=force), "repeat")
    found = dict(zip(results.entries, payloads(results.entries.values()), strict=True))
    assert found == {f"{word}{n}": word.encode() * n for word in words if word[0] != "!" for n in (1, 2)}
    return results


@given(st.lists(st.tuples(st.sets(st.sampled_from(["a", "bb", "c", "dé", "!e"])), st.booleans()), max_size=5))
def test_only_what_is_new_or_failed_is_computed(tmp_path_factory, calls):
    folder, known = tmp_path_factory.mktemp("cache"), set()
    for words, force in calls:
        results = mapped(folder, sorted(words), force)
        assert results.computed == len(words if force else words - known)
        assert results.failures == ({"!e": "it fails"} if "!e" in words else {})
        known |= words - {"!e"}


@pytest.mark.parametrize("suffix", ["ark", "index"])
@pytest.mark.parametrize("damage", ["cut", "zero"])
def test_damage_at_any_byte_gives_only_whole_entries(tmp_path, monkeypatch, suffix, damage):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    words = ["one", "two", "three"]
    mapped(tmp_path, words)
    [path] = tmp_path.rglob(f"*.{suffix}")
    whole, counts = path.read_bytes(), set()
    for at in range(len(whole)):
        for repair in set(path.parent.iterdir()) - {path.with_suffix(".ark"), path.with_suffix(".index")}:
            repair.unlink()
        path.write_bytes(whole[:at] if damage == "cut" else whole[:at] + b"\0" + whole[at + 1 :])
        counts.add(mapped(tmp_path, words).computed)
    assert counts >= ({1, 2, 3} if damage == "cut" else {1})


def test_a_new_option_at_its_default_changes_no_key():
    def options(**more):
        return dataclass(
            type("Options", (), {"__annotations__": dict.fromkeys(["size", *more], int), "size": 1, **more})
        )

    assert key_of(options()(size=2)) == key_of(options(depth=3)(size=2)) != key_of(options(depth=3)(size=2, depth=4))


@given(st.lists(st.floats(0, 100), min_size=1, max_size=60), st.integers(1, 70))
def test_a_split_covers_everything_once_and_is_balanced(weights, parts):
    ranges = balanced_ranges(weights, parts)
    assert [index for span in ranges for index in span] == list(range(len(weights)))
    assert len(ranges) == min(parts, len(weights))
    assert all(
        len(span) > 0 and sum(weights[span.start : span.stop]) <= sum(weights) / len(ranges) + 2 * max(weights) + 1e-3
        for span in ranges
    )
