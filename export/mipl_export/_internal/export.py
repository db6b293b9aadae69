"""Checkpoint to model file and engine. The checks on the CPU decide; a GPU path that fails costs a warning."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from math import isfinite
from pathlib import Path
from typing import BinaryIO

import numpy as np

from mipl_export._internal.agreement import OwnBags, check_agreement
from mipl_export._internal.encoder import exporting_encoder
from mipl_export._internal.graph import build_graph
from mipl_export._internal.probes import checked_probes, stored_probes
from mipl_export._internal.triton import add_version
from mipl_export._internal.weights import inference_weights
from mipl_runtime._internal.backends import (
    NotInstalledError,
    Setup,
    differences,
    gpu_present,
    is_our_engine,
    make_engine,
    require_tensorrt,
    run_safely,
)
from mipl_runtime._internal.base import (
    InputError,
    NotCoveredError,
    UnavailableError,
    check_replaceable,
    file_sha256,
    naming,
    say,
    starts_with,
    write_file,
)
from mipl_runtime._internal.imaging import image_probes
from mipl_runtime._internal.model import CLASS_ORDER, FLAT_MAGIC, PRECISIONS, ModelFile, Precision, Probes
from mipl_training._internal.fitting import Checkpoint, load_checkpoint
from mipl_training._internal.methods import AttentionModel


def convert(checkpoint: Checkpoint, precision: Precision = "fp32", sha256: str = "") -> ModelFile:
    """The model file as it will be read, not yet checked."""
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
    weights = inference_weights(model)
    draft = ModelFile(
        architecture=model.architecture,
        classes=checkpoint.classes,
        precision=precision,
        checkpoint_sha256=sha256,
        generator=checkpoint.generator,
        extractor=checkpoint.extractor,
        calibration=checkpoint.calibration,
        arrays=checkpoint.arrays | image_probes(checkpoint.generator),
        texts=checkpoint.texts | ({CLASS_ORDER: ("ordinal",)} if model.settings.ordinal else {}),
        weights=weights,
        probes=stored_probes(checkpoint),
        proto=build_graph(weights, model.architecture, precision),
    )
    return ModelFile.from_bytes(draft.to_bytes())


class ParityError(UnavailableError):
    """A backend runs, and its results are not PyTorch's."""


def export_onnx(
    source: Path,
    output: Path,
    precision: Precision,
    bags: Path | None,
    tensorrt: bool | None,
    encoder: tuple[str | None, Path | None] | None,
) -> None:
    """With `tensorrt` None, an engine is built if it can be. With True, nothing is written without one.

    `encoder` is the name and the weights that the user gave, if any. With None, no encoder is written.
    """
    check_replaceable(output, "a model", _is_our_onnx)
    engine_path = output.with_suffix(".engine")
    if tensorrt:
        require_tensorrt()
    checkpoint = load_checkpoint(source)
    own_bags = None if bags is None else OwnBags.read(bags, checkpoint)
    generator = None if encoder is None else checkpoint.generator
    with exporting_encoder(generator, output, precision, *encoder or (None, None)) as texts:
        checkpoint = replace(checkpoint, texts=checkpoint.texts | texts)
        with naming(source), _writing_nothing():
            model, probes = convert(checkpoint, precision, file_sha256(source)), checked_probes(checkpoint)
            _check_on_cpu(model, probes)
            engine = _checked_engine(model, probes, engine_path) if tensorrt else None
        check_agreement(model, probes, own_bags)
        write_file(output, model.to_bytes())
        say(f"wrote {output} ({precision})")

    failures = _check_on_gpu(model, probes)
    if tensorrt is None and "cuda" in PRECISIONS[precision].devices:
        try:
            engine = _checked_engine(model, probes, engine_path)
        except NotInstalledError as error:
            say(f"no engine: {error}")
        except InputError as error:
            failures.append(f"no engine: {error}")
    if engine is not None:
        write_file(engine_path, engine)
        say(f"wrote {engine_path}")
    if failures:
        warnings.warn("; ".join(failures), stacklevel=1)


@contextmanager
def _writing_nothing() -> Iterator[None]:
    try:
        yield
    except UnavailableError as error:
        raise InputError(f"nothing was written: {error}") from None


def _is_our_onnx(file: BinaryIO) -> bool:
    """By its producer's name, which follows the two bytes of the IR version. Even a damaged file has it."""
    return file.read(11)[2:] == b"\x12\x07promipl"


def export_flat(source: Path, output: Path, precision: Precision, bags: Path | None) -> None:
    check_replaceable(output, "a model", starts_with(FLAT_MAGIC))
    write_file(output, _checked_flat(source, precision, bags).to_bytes())
    say(f"wrote {output} ({precision})")


def export_to_triton(source: Path, folder: Path, precision: Precision, bags: Path | None) -> None:
    """As the next version of the model that has `folder` in a Triton repository."""
    say(f"wrote {add_version(folder, _checked_flat(source, precision, bags))} ({precision})")


def _checked_flat(source: Path, precision: Precision, bags: Path | None) -> ModelFile:
    """A `model.mipl`. Only our own kernels can run it, so they must cover it and pass."""
    checkpoint = load_checkpoint(source)
    own_bags = None if bags is None else OwnBags.read(bags, checkpoint)
    with naming(source), _writing_nothing():
        model = convert(checkpoint, precision, file_sha256(source)).without_graph()
        probes, setup = checked_probes(checkpoint), Setup(model, "native", "cpu")
        setup.open()
        _check(setup, probes)
    check_agreement(model, probes, own_bags)
    if failures := _check_on_gpu(model, probes):
        warnings.warn("; ".join(failures), stacklevel=1)
    return model


def _check_on_cpu(model: ModelFile, probes: Probes) -> None:
    """ONNX Runtime runs the graph itself, so it must pass. Our kernels may be unavailable, but not wrong."""
    _check(Setup(model, "onnxruntime", "cpu"), probes)
    try:
        _check(Setup(model, "native", "cpu"), probes)
    except ParityError:
        raise
    except UnavailableError as error:
        warnings.warn(f"native on cpu will be passed over: {error}", stacklevel=1)


def _check_on_gpu(model: ModelFile, probes: Probes) -> list[str]:
    """What failed, and why."""
    if "cuda" not in PRECISIONS[model.precision].devices or not gpu_present():
        return []
    failures = []
    for name in ("native",) if model.proto is None else ("native", "onnxruntime"):
        try:
            _check(Setup(model, name, "cuda"), probes)
        except NotCoveredError:
            continue  # such as our kernels on a T4, which no remedy changes
        except ParityError as error:
            failures.append(str(error))
        except UnavailableError as error:
            failures.append(f"{name} on cuda was not checked: {error}")
    return failures


def _checked_engine(model: ModelFile, probes: Probes, path: Path) -> bytes:
    require_tensorrt()
    check_replaceable(path, "an engine", is_our_engine)
    engine = make_engine(model)
    if gpu_present():
        _check(Setup(model, "tensorrt", "cuda", engine=engine), probes)
    else:
        say("the engine was built but not run, as there is no GPU here; it is checked whenever it is loaded")
    return engine


def _check(setup: Setup, probes: Probes) -> None:
    found = run_safely(differences, setup, (probes, setup.model.probes))
    if found is None:
        return
    largest = np.max([difference.largest for difference in found])
    if not all(difference.allowed for difference in found):
        fault = f"differs from PyTorch by {largest:.1e}" if isfinite(largest) else "gives NaN"
        remedy = "" if setup.model.precision == "fp32" else "; try --precision fp32"
        raise ParityError(f"{setup} {fault} on synthetic bags{remedy}")
    say(
        f"{setup}: largest difference from PyTorch {largest:.1e} on {len(probes.probabilities):,} synthetic bags"
    )
