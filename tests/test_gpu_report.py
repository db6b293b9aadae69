import os
import subprocess
from pathlib import Path

from benchmarks.gpu_report import CHECKOUT, STAGES, TOTAL_SECONDS, Stage, write_report


def is_running(process):
    status = Path(f"/proc/{process}/status")
    return status.exists() and "zombie" not in status.read_text()


def test_a_stage_that_dies_or_hangs_costs_no_other(tmp_path):
    stages = [
        Stage("dies", 50, "echo last words; kill -SEGV $$"),
        Stage("hangs", 1, f"sleep 600 & echo $! > {tmp_path}/child; wait"),
        Stage("steps-down", 25, "echo 'warning: passing over native on cuda'"),
        Stage("works", 25, 'ls "$SCRATCH" | wc -l'),
    ]
    assert not write_report(stages, 40, tmp_path / "report.txt")
    report = (tmp_path / "report.txt").read_text()
    verdicts = [line.split(" s  ")[1] for line in report.splitlines()[:4]]
    assert verdicts == ["failed with exit status -11", "ran out of time", "passed over a GPU path", "passed"]
    assert "\nlast words\n" in report
    assert report.endswith("\n0\n")
    assert not is_running((tmp_path / "child").read_text().strip())


def test_stages_that_pass_make_a_clean_report(tmp_path):
    assert write_report([Stage("works", 1, "true")], 40, tmp_path / "report.txt")


def test_every_stage_is_a_sound_script_and_all_end_within_nine_minutes():
    for stage in STAGES:
        subprocess.run(["sh", "-n", "-c", stage.script], check=True)
    assert TOTAL_SECONDS + len(STAGES) < 9 * 60


def test_the_target_installs_nothing_and_runs_a_stage_alone(tmp_path):
    doctor = tmp_path / "mipl-infer"
    doctor.write_text('#!/bin/sh\necho "asked for $1"\n')
    doctor.chmod(0o755)
    arguments = [f"VENV={tmp_path}/absent", f"ARGS=--only doctor -o {tmp_path}/report.txt"]
    environment = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}", "MAKEFLAGS": ""}
    subprocess.run(["make", "gpu-report", *arguments], cwd=CHECKOUT, env=environment, check=True)
    report = (tmp_path / "report.txt").read_text()
    assert report.count("=====") == 1
    assert "asked for --doctor" in report
    assert not (tmp_path / "absent").exists()
