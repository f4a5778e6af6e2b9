"""Analyse all the scans below some paths, a study at a time, and account for every file."""

import hashlib
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from pulmonode import __version__
from pulmonode.dicom_node.identity import person_of, same_patient, scanned_at
from pulmonode.dicom_node.series.files import NOT_DICOM, Series
from pulmonode.dicom_node.series.spool import name_for
from pulmonode.models.imaging.io import image_name
from pulmonode.models.timing import Timer
from pulmonode.plugin.analysis.analyzer import Analyzer
from pulmonode.plugin.analysis.batch import SeriesResult, analyze_image, analyze_study
from pulmonode.plugin.analysis.comparison import Prior
from pulmonode.plugin.analysis.inputs import Input, printable_path, scratch_space, source_of
from pulmonode.plugin.analysis.inventory import Inventory, ReadStudy, StudyFiles
from pulmonode.plugin.analysis.prior_choice import Exam, rank_priors
from pulmonode.plugin.analysis.readers import StudyReader, VolumeReader
from pulmonode.plugin.analysis.result_folders import ResultFolders
from pulmonode.plugin.analysis.tracking import tracked_nodules
from pulmonode.plugin.export.cohort_tables import open_tables
from pulmonode.schema.findings import Findings, Provenance
from pulmonode.schema.reasons import NotAnalyzed, Status
from pulmonode.schema.tracking import NO_PRIOR, SWITCHED_OFF, TrackedNodule

_GPU_READERS = 4


@dataclass(frozen=True)
class Outcome:
    """The results of one study or volume, with their folders' names if they were written."""

    findings: list[Findings]
    folders: list[str]
    resumed: bool = False

    @property
    def is_trouble(self) -> bool:
        statuses = {findings.status for findings in self.findings}
        return Status.ANALYZED not in statuses and statuses != {Status.SKIPPED}


@dataclass(frozen=True)
class _Analysed:
    """What it takes to use a series as a prior. Its images are read again then."""

    exam: Exam
    study: StudyFiles
    series_uid: str
    nodules: list[TrackedNodule]


class Cohort:
    """With `out`, results are written there, and those of an earlier run are kept unless `again` is set.

    A series in `each_of` is analysed even where its study has a better one.
    """

    def __init__(
        self,
        analyzer: Analyzer,
        paths: Collection[Path],
        out: Path | None = None,
        *,
        priors: bool = True,
        again: bool = False,
        each_of: Collection[str] = (),
    ) -> None:
        self._analyzer = analyzer if out else replace(analyzer, outputs=())
        self._folders = ResultFolders(out) if out else None
        self._priors = priors
        self._again = again
        self._each_of = each_of
        self._analysed: dict[str, dict[str, _Analysed]] = defaultdict(dict)
        self._sources: set[Path] = set()
        self.inventory = Inventory(paths, self._folders.holds if self._folders else lambda folder: False)

    def outcomes(self) -> Iterator[Outcome]:
        """A study comes a second time if more of its images turn up in another study's folder.

        The tables grow with each outcome. At the end they have a row for every result in `out`, and for `left_over`.
        """
        if not self._folders:
            yield from self._outcomes()
            return
        names: dict[str, None] = {}
        try:
            with open_tables(self._folders.out) as tables:
                for outcome in self._outcomes():
                    for findings, name in zip(outcome.findings, outcome.folders, strict=True):
                        tables.add(findings, name)
                        names[name] = None
                    yield outcome
        finally:
            self._write_tables(self._folders, names)

    def findings(self, progress: Callable[[int, int], None] = lambda done, total: None) -> list[Findings]:
        """The last word on each series and volume."""
        latest = {}
        for done, outcome in enumerate(self.outcomes(), 1):
            progress(done, max(done, self.inventory.size))
            for findings in outcome.findings:
                latest[findings.study_uid or findings.source, findings.series_uid] = findings
        return list(latest.values())

    def left_over(self) -> list[Findings]:
        """What was no scan, by folder and reason. The notes and tables that lie with scans are left to `sidecars`."""
        rows = []
        for (place, why), files in self.inventory.passed_over.items():
            if not self._is_sidecar(place, why):
                source = printable_path(files.first.path if files.count == 1 else place)
                detail = why.detail if files.count == 1 else f"{files.count} files: {why.detail}"
                rows.append(self._analyzer.not_analyzed(Provenance(source=source), replace(why, detail=detail)))
        return rows

    def sidecars(self) -> int:
        return sum(files.count for key, files in self.inventory.passed_over.items() if self._is_sidecar(*key))

    def lost_input(self) -> bool:
        """Whether some file could not be read, away from any scan whose result would say so."""
        passed_over = self.inventory.passed_over
        return any(why.status is not Status.SKIPPED and place not in self._sources for place, why in passed_over)

    def _is_sidecar(self, place: Path, why: NotAnalyzed) -> bool:
        return why == NOT_DICOM and place in self._sources

    def _outcomes(self) -> Iterator[Outcome]:
        """On a CPU the networks leave room for one reader, and a GPU needs several to keep it busy."""
        readers = 1 if self._analyzer.pipeline.device.type == "cpu" else _GPU_READERS
        study_reader = StudyReader(self.inventory, readers)
        started = time.perf_counter()
        with closing(study_reader.studies()) as studies:
            for study, read in studies:
                for series in self._apart(read.series):
                    outcome = self._study_outcome(study, read, series, started)
                    study_reader.wants_pixels = not outcome.resumed
                    yield outcome
                    started = time.perf_counter()
        names = name_volumes(self.inventory.volumes)
        with closing(VolumeReader(list(names), readers)) as volume_reader:
            for file, name in names.items():
                yield self._volume_outcome(file, name, volume_reader)

    def _apart(self, study: list[Series]) -> list[list[Series]]:
        """Two people under one study UID each get their own result."""
        people: list[list[Series]] = []
        for series in study:
            person = person_of(series.header)
            for others in people:
                if all(same_patient(person, person_of(other.header)) for other in others):
                    others.append(series)
                    break
            else:
                people.append([series])
        groups = []
        for group in people:
            groups += [[series] for series in group if series.uid in self._each_of] or [group]
        return groups

    def _study_outcome(self, study: StudyFiles, read: ReadStudy, series: list[Series], started: float) -> Outcome:
        exam = Exam(person_of(series[0].header), scanned_at(series[0].header))
        earlier = self._analysed[exam.patient.id]
        ranked = rank_priors(exam, {uid: analysed.exam for uid, analysed in earlier.items()})
        prior = earlier[ranked[0]] if ranked and self._priors else None
        inputs = [read.inputs_of(member) for member in series]
        signature = self._signature(
            [file for files in inputs for file in files],
            [member.damaged for member in series],
            prior and (prior.series_uid, prior.nodules),
        )

        def analyze(timer: Timer) -> list[SeriesResult]:
            with ExitStack() as held:
                open_prior = partial(self._open_prior, prior, held)
                return analyze_study(self._analyzer, series, list(map(source_of, inputs)), timer, open_prior)

        claims = [(name_for(member.uid), f"{member.study_uid} {member.uid}") for member in series]
        outcome = self._outcome(claims, signature, analyze, started)
        for member, findings in zip(series, outcome.findings, strict=True):
            earlier.pop(member.uid, None)
            if not findings.reason:
                seen = replace(exam, lungs_whole=findings.lungs_whole)
                earlier[member.uid] = _Analysed(seen, study, member.uid, tracked_nodules(findings))
        return outcome

    def _open_prior(self, prior: _Analysed | None, held: ExitStack) -> Prior | str:
        if not prior:
            return NO_PRIOR if self._priors else SWITCHED_OFF
        read = self.inventory.read(prior.study, held.enter_context(scratch_space()))
        return self._analyzer.open_prior(
            [series for series in read.series if series.uid == prior.series_uid], prior.nodules
        )

    def _volume_outcome(self, file: Input, name: str, reader: VolumeReader) -> Outcome:
        provenance = Provenance(series_uid=name, source=source_of([file]))

        def analyze(timer: Timer) -> list[SeriesResult]:
            with timer("read"):
                image = reader.read(file)
            if isinstance(image, NotAnalyzed):
                return [SeriesResult(self._analyzer.not_analyzed(provenance, image))]
            return [analyze_image(self._analyzer, image, provenance, timer)]

        # A MetaImage or NRRD header keeps its voxels in a file beside it.
        voxels = [Input(file.path.with_suffix(suffix)) for suffix in (".raw", ".zraw", ".raw.gz")]
        signature = self._signature([file, *(other for other in voxels if other.path.exists())], name)
        return self._outcome([(name, str(file.location))], signature, analyze, time.perf_counter())

    def _signature(self, inputs: list[Input], *more: object) -> str:
        """Stands for all that a result is made from."""
        analyzer = self._analyzer
        limits = analyzer.min_score, analyzer.min_diameter_mm
        settings = limits, analyzer.rules, sorted(analyzer.outputs), analyzer.guidance, self._priors
        digest = hashlib.sha256(ascii((__version__, analyzer.pipeline.version, settings, more)).encode())
        for file in inputs:
            digest.update(ascii(file.stamp()).encode())
        for place in {file.path if file.member else file.path.parent for file in inputs}:
            self._sources.update([place, *place.parents])
        return digest.hexdigest()

    def _outcome(
        self,
        claims: list[tuple[str, str]],
        signature: str,
        analyze: Callable[[Timer], list[SeriesResult]],
        started: float,
    ) -> Outcome:
        folders = self._folders
        names = [folders.claim(*claim) for claim in claims] if folders else []
        if folders and not self._again:
            kept = [findings for name in names if (findings := folders.finished(name, signature))]
            if len(kept) == len(names):
                return Outcome(kept, names, resumed=True)
        timer = Timer({"read": time.perf_counter() - started})
        results = analyze(timer)
        if folders:
            for name, result in zip(names, results, strict=True):
                folders.write_files(name, result.files)
        seconds = timer.seconds | {"total": time.perf_counter() - started}
        timed = [result.findings.with_timings(seconds) for result in results]
        if folders:
            for name, findings in zip(names, timed, strict=True):
                folders.finish(name, findings, signature)
        return Outcome(timed, names)

    def _write_tables(self, folders: ResultFolders, names: dict[str, None]) -> None:
        with open_tables(folders.out) as tables:
            for name in names | dict.fromkeys(folders.names()):
                if findings := folders.read(name):
                    tables.add(findings, name)
            for findings in self.left_over():
                tables.add(findings, None)


def name_volumes(files: list[Input]) -> dict[Input, str]:
    """Each file's name without its suffix. Files of one name are told apart by their folders, and then the suffix."""
    parts = {file: [*file.location.parent.parts[1:], image_name(file.name) or ""] for file in files}
    stems = Counter(tuple(path) for path in parts.values())
    for file, path in parts.items():
        if stems[tuple(path)] > 1:
            path[-1] = file.name
    names: dict[Input, str] = {}
    for depth in range(1, max(map(len, parts.values()), default=0) + 1):
        tails = {file: "_".join(path[-depth:]) for file, path in parts.items()}
        counts = Counter(tails.values())
        names = {file: tail for file, tail in tails.items() if counts[tail] == 1} | names
    return {file: printable_path(names.get(file) or file.location) for file in files}
