"""The Python API. It prints nothing, and leaves the process's settings as it found them."""

import logging
import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, TypeAlias

from pulmonode.plugin.config.errors import UserError
from pulmonode.schema.findings import Findings
from pulmonode.schema.outputs import Output

if TYPE_CHECKING:
    import SimpleITK

PathLike = str | os.PathLike[str]
Source: TypeAlias = "PathLike | Iterable[PathLike] | SimpleITK.Image"

_one_at_a_time = Lock()


class Analyzer:
    """The model, loaded once, for any number of scans. The options are those of `pulmonode analyze`.

    Threads may share one. Their calls run one after the other, as each uses all of torch's threads.
    """

    def __init__(
        self,
        *,
        min_score: float | None = None,
        device: str | None = None,
        model: PathLike | None = None,
        objects: str | Iterable[str] | None = None,
        config: PathLike | None = None,
    ) -> None:
        with _quietly():
            import torch

            from pulmonode.models.errors import ModelError
            from pulmonode.plugin.analysis.analyzer import load_analyzer
            from pulmonode.plugin.config.settings import load_settings

            self._settings = load_settings(
                None if config is None else Path(config),
                Path.cwd(),  # The service's data folder, which an analysis does not use.
                min_score=min_score,
                device=None if device is None else str(device),
                model=model,
                objects=objects if objects is None or isinstance(objects, str) else list(objects),
            )
            try:
                with torch.random.fork_rng(devices=[]):  # Building a network draws weights that are then replaced.
                    self._analyzer = load_analyzer(self._settings)
            except ModelError as error:
                raise UserError(str(error)) from error

    @property
    def model_version(self) -> str:
        return self._analyzer.pipeline.version

    @property
    def min_score(self) -> float:
        return self._analyzer.min_score

    def analyze(self, source: Source, *, out: PathLike | None = None) -> list[Findings]:
        """The findings of each series. Files are written only if `out` names a folder for them.

        A series that cannot be analysed is no error: its `status` and `reason` say so.
        """
        with _quietly():
            import SimpleITK

            from pulmonode.plugin.analysis.cohort import Cohort

            folder = None if out is None else Path(out)
            if isinstance(source, SimpleITK.Image):
                return [self._analyze_image(source, folder)]
            cohort = Cohort(self._analyzer, _existing_paths(source), folder, priors=self._settings.priors.enabled)
            results = cohort.findings()
            if not results:
                raise UserError("there is no CT image among the files")
            # Input that could not be read may have been a scan, so it must not pass in silence.
            return results + [row for row in cohort.left_over() if row.status != "skipped" and cohort.lost_input()]

    def _analyze_image(self, image: "SimpleITK.Image", out: Path | None) -> Findings:
        """An image has no name, so its files go straight into `out`."""
        from pulmonode.plugin.analysis.batch import analyze_image

        result = analyze_image(self._analyzer if out else replace(self._analyzer, outputs=()), image)
        if out:
            out.mkdir(parents=True, exist_ok=True)
            for output in Output:
                if output.file_name:  # An earlier image's label map must not lie beside these findings.
                    (out / output.file_name).unlink(missing_ok=True)
            for name, data in result.files.items():
                (out / name).write_bytes(data)
            (out / "findings.json").write_text(result.findings.to_json())
        return result.findings


def analyze(
    path: Source,
    *,
    out: PathLike | None = None,
    min_score: float | None = None,
    device: str | None = None,
    model: PathLike | None = None,
    objects: str | Iterable[str] | None = None,
    config: PathLike | None = None,
) -> list[Findings]:
    """The findings of each series below a path, or of an image. Each call loads the model; `Analyzer` keeps it."""
    analyzer = Analyzer(min_score=min_score, device=device, model=model, objects=objects, config=config)
    return analyzer.analyze(path, out=out)


def _existing_paths(source: PathLike | Iterable[PathLike]) -> list[Path]:
    given = [source] if isinstance(source, str | os.PathLike) else source
    paths = [Path(path).expanduser() for path in given]
    for path in paths:
        path.stat()  # FileNotFoundError names the path.
    return paths


@contextmanager
def _quietly() -> Iterator[None]:
    """The DICOM libraries warn of every odd header and quote it, and libraries add filters as they are imported.

    Python prints a log record that no handler takes, so the loggers have one that does nothing. A program that sets up
    logging still gets their records.
    """
    loggers = [logging.getLogger(name) for name in ("pulmonode", "highdicom")]
    handler = logging.NullHandler()
    with _one_at_a_time, warnings.catch_warnings(action="ignore"):
        for logger in loggers:
            logger.addHandler(handler)
        try:
            yield
        finally:
            for logger in loggers:
                logger.removeHandler(handler)
