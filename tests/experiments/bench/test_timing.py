"""Interleaved timing, with scripted durations."""

from experiments.bench import timing


def test_time_interleaved_speedup_is_per_round_against_faster_torch_baseline(monkeypatch):
    # The first duration of each implementation belongs to the warm-up round.
    seconds = {"vcjax": [9, 1, 2, 4], "eager": [9, 4, 5, 9], "compiled": [9, 3, 4, 6], "onnxruntime": [9, 1, 1, 1]}
    monkeypatch.setattr(timing, "measure_seconds", lambda durations, count=1: durations.pop(0))
    actual = timing.time_interleaved(seconds, rounds=3, warmup_rounds=1)
    assert actual["ratio"] == 2
    assert actual["ratio_range"] == [1.5, 3]
    assert actual["milliseconds"]["eager"] == 5000
