"""Checkpoint to model file and engine. Nothing is written until everything has been checked."""

from pathlib import Path

from mipl_export._internal.graph import build_graph
from mipl_export._internal.probes import checked_probes, stored_probes
from mipl_export._internal.weights import inference_weights
from mipl_runtime._internal.backends import (
    WHOLE,
    NotCoveredError,
    build_engine,
    engine_budget,
    gpu_present,
    open_backend,
    tensorrt_library,
)
from mipl_runtime._internal.base import InputError, UnavailableError, naming, say, write_file
from mipl_runtime._internal.model import Backend, ModelFile, Precision, Probes, file_sha256, measure_parity
from mipl_training._internal.fitting import Checkpoint, load_checkpoint
from mipl_training._internal.methods import AttentionModel


def convert(checkpoint: Checkpoint, precision: Precision = "fp32", sha256: str = "") -> ModelFile:
    """The model file as a reader will find it, not yet checked."""
    model = checkpoint.model
    if not isinstance(model, AttentionModel):
        reason = (
            "is a Gaussian process over instances"
            if model.settings.method == "miplgp"
            else "reduces each bag to one vector"
        )
        raise InputError(
            f"{model.settings.method} {reason}, with no attention network to export: "
            "run it with mipl_training.load_checkpoint(...).predict"
        )
    if not all(tensor.isfinite().all() for tensor in model.state_dict().values()):
        raise InputError("has weights that are not finite: train it again")
    graph = build_graph(inference_weights(model), model.architecture, precision)
    draft = ModelFile(
        architecture=model.architecture,
        classes=checkpoint.classes,
        precision=precision,
        checkpoint_sha256=sha256,
        generator=checkpoint.generator,
        extractor=checkpoint.extractor,
        calibration=checkpoint.calibration,
        proto=graph,
        probes=stored_probes(checkpoint),
    )
    return ModelFile.from_bytes(draft.to_bytes())


def export(source: Path, output: Path, precision: Precision, tensorrt: bool | None) -> None:
    """With `tensorrt` None, an engine is built if it can be."""
    if tensorrt:
        tensorrt_library()
    checkpoint = load_checkpoint(source)
    with naming(source):
        model = convert(checkpoint, precision, file_sha256(source))
        probes = checked_probes(checkpoint)
        _check(model, probes, "onnxruntime on cpu", open_backend(model, "onnxruntime", "cpu"))
        for name, device in [
            ("native", "cpu"),
            *((name, "cuda") for name in ("native", "onnxruntime") if gpu_present()),
        ]:
            try:
                _check(model, probes, f"{name} on {device}", open_backend(model, name, device))
            except NotCoveredError:
                pass
            except UnavailableError as error:
                say(f"{name} on {device} was not checked: {error}")
        plan = None
        if tensorrt is not False:
            try:
                plan = _checked_engine(model, probes)
            except UnavailableError as error:
                if tensorrt:
                    raise
                say(f"no engine: {error}")

    write_file(output, model.to_bytes())
    say(f"wrote {output} ({precision})")
    if plan is not None:
        write_file(output.with_suffix(".engine"), plan)
        say(f"wrote {output.with_suffix('.engine')}")


def _checked_engine(model: ModelFile, probes: Probes) -> bytes:
    plan = build_engine(model, WHOLE, engine_budget(model))
    if gpu_present():
        _check(model, probes, "tensorrt on cuda", open_backend(model, "tensorrt", "cuda", engine=plan))
    else:
        say("the engine was built but not run, as there is no GPU here; it is checked whenever it is loaded")
    return plan


def _check(model: ModelFile, probes: Probes, name: str, backend: Backend) -> None:
    differences = [measure_parity(backend, bags, model.precision) for bags in (probes, model.probes)]
    largest = max(difference.largest for difference in differences)
    if not all(difference.allowed for difference in differences):
        remedy = "; try --precision fp32" if model.precision == "fp16" else ""
        raise InputError(f"{name} differs from PyTorch by {largest:.1e}, so nothing was written{remedy}")
    say(
        f"{name}: largest difference from PyTorch {largest:.1e} on {len(probes.probabilities):,} synthetic bags"
    )
