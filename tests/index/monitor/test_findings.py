import numpy as np

from nearfold.index.fidelity.stages import Stage
from nearfold.index.monitor.findings import (
    ROW,
    WINDOW_SAMPLES,
    WINDOW_SECONDS,
    at_stage,
    summaries,
    window,
)


def rows(stage, times):
    made = np.zeros(len(times), ROW)
    made["stage"], made["at"] = stage, times
    return made


def test_the_window_holds_the_latest_of_all_workers_and_a_busy_stage_crowds_out_no_other():
    times = np.linspace(1, 100, 3 * WINDOW_SAMPLES)
    parts = [rows("results", times[::2]), rows("results", times[1::2]), rows("feedback", [0])]
    joined = window(parts, 100)
    assert at_stage(joined, Stage.RESULTS)["at"].tolist() == times[-WINDOW_SAMPLES:].tolist()
    counts = {stage: summary.queries for stage, summary in summaries(joined).items()}
    assert counts == {Stage.RESULTS: WINDOW_SAMPLES, Stage.FEEDBACK: 1}


def test_old_findings_give_no_figure():
    assert summaries(window([rows("results", [0, 1])], WINDOW_SECONDS + 2)) == {}
