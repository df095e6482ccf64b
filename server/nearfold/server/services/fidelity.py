"""`nearfold.v1.FidelityService`."""

import math
from dataclasses import dataclass
from typing import ClassVar

from google.protobuf.descriptor import ServiceDescriptor

from nearfold.index.collection.local import LocalCollection
from nearfold.index.database import AnyDatabase
from nearfold.index.fidelity import Comparison, Estimate, Summary, summarize
from nearfold.index.fidelity.stages import Stage
from nearfold.index.monitor.findings import at_stage, summaries
from nearfold.index.query.evaluate import Evaluation, evaluate
from nearfold.index.sessions.evaluate import evaluate_session
from nearfold.index.values.options import SearchOptions
from nearfold.server.config import Config
from nearfold.server.services import decode
from nearfold.server.telemetry.stats import StatsFiles
from nearfold.v1 import fidelity_pb2 as pb


@dataclass(frozen=True)
class FidelityService:
    descriptor: ClassVar[ServiceDescriptor] = pb.DESCRIPTOR.services_by_name["FidelityService"]
    _database: AnyDatabase
    _config: Config

    def Evaluate(self, request: pb.EvaluateRequest) -> pb.EvaluateResponse:
        evaluation = evaluate(
            self._database.collection(request.collection),
            decode.vectors(request.queries),
            SearchOptions(
                where=decode.where(request), **decode.given(request, "k", "target_recall")
            ),
            **decode.given(request, "sample"),
        )
        return pb.EvaluateResponse(report=_report(evaluation, per_query=request.per_query))

    def EvaluateSession(self, request: pb.EvaluateSessionRequest) -> pb.EvaluateSessionResponse:
        with self._database.sessions.open(request.session) as (_, state):
            evaluation = evaluate_session(state)
        return pb.EvaluateSessionResponse(report=_report(evaluation, per_query=False))

    def GetFidelity(self, request: pb.GetFidelityRequest) -> pb.GetFidelityResponse:
        collection = self._database.collection(request.collection)
        stats = StatsFiles(self._config.runtime)
        findings = stats.findings(collection.uid)
        reply = pb.GetFidelityResponse(
            effort=stats.effort(collection.uid), monitor_off=not self._config.monitor_budget
        )
        if isinstance(collection, LocalCollection):  # If just opened, it has published nothing.
            reply.effort = max(reply.effort, collection.sampler.effort_factor)
        for stage, summary in summaries(findings).items():
            getattr(reply, stage).CopyFrom(_stage(summary))
        if len(results := at_stage(findings, Stage.RESULTS)):
            reply.promised_recall = results["promised"].mean()
        return reply


def _report(evaluation: Evaluation, *, per_query: bool) -> pb.Report:
    def query(comparison: Comparison, position: int) -> pb.QueryFidelity:
        measures = comparison.accuracy, comparison.beta, comparison.eta
        accuracy, beta, eta = (None if math.isnan(x := each[position]) else x for each in measures)
        return pb.QueryFidelity(
            position=position,
            id=evaluation.query_ids[position] if evaluation.query_ids else "",
            accuracy=accuracy,
            beta=beta,
            eta=eta,
        )

    results = evaluation.stages[Stage.RESULTS]
    report = pb.Report(k=evaluation.k, worst=[query(results, at) for at in evaluation.worst()])
    for stage, comparison in evaluation.stages.items():
        message = _stage(summarize(comparison))
        if per_query:
            message.per_query.extend(query(comparison, at) for at in range(message.queries))
        getattr(report, stage).CopyFrom(message)
    return report


def _stage(summary: Summary) -> pb.StageFidelity:
    def estimate(value: Estimate | None) -> pb.Estimate | None:
        return pb.Estimate(mean=value.mean, low=value.low, high=value.high) if value else None

    return pb.StageFidelity(
        queries=summary.queries,
        accuracy=estimate(summary.accuracy),
        beta=estimate(summary.beta),
        eta=estimate(summary.eta),
        beta_over_eta=estimate(summary.beta_over_eta),
    )
