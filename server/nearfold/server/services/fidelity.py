"""`nearfold.v1.FidelityService`."""

import math
from dataclasses import dataclass
from typing import ClassVar

from google.protobuf.descriptor import ServiceDescriptor

from nearfold.index.collection import Collection
from nearfold.index.database import AnyDatabase
from nearfold.index.fidelity import Comparison, Estimate, Summary, summarize
from nearfold.index.fidelity.evaluation import Evaluation, evaluate, evaluate_session
from nearfold.index.fidelity.findings import at_stage, summaries
from nearfold.index.fidelity.stages import Stage
from nearfold.index.options import SearchOptions
from nearfold.server import requests
from nearfold.server.board import Board, effort_of
from nearfold.v1 import fidelity_pb2 as pb


@dataclass(frozen=True)
class FidelityService:
    descriptor: ClassVar[ServiceDescriptor] = pb.DESCRIPTOR.services_by_name["FidelityService"]
    _database: AnyDatabase
    _runtime: str

    def Evaluate(self, request: pb.EvaluateRequest) -> pb.EvaluateResponse:
        evaluation = evaluate(
            self._database.collection(request.collection),
            requests.vectors(request.queries),
            SearchOptions(
                where=requests.where(request), **requests.given(request, "k", "target_recall")
            ),
            **requests.given(request, "sample"),
        )
        return pb.EvaluateResponse(report=_report(evaluation, per_query=request.per_query))

    def EvaluateSession(self, request: pb.EvaluateSessionRequest) -> pb.EvaluateSessionResponse:
        with self._database.sessions.open(request.session) as (_, turn):
            evaluation = evaluate_session(turn)
        return pb.EvaluateSessionResponse(report=_report(evaluation, per_query=False))

    def GetFidelity(self, request: pb.GetFidelityRequest) -> pb.GetFidelityResponse:
        collection, board = self._database.collection(request.collection), Board(self._runtime)
        findings = board.findings(collection.uid)
        reply = pb.GetFidelityResponse(effort=effort_of(board.statuses(), collection.uid))
        if isinstance(collection, Collection):  # If it was closed until now, none is posted yet.
            reply.effort = max(reply.effort, collection.monitor.boost)
        for stage, summary in summaries(findings).items():
            getattr(reply, stage).CopyFrom(_stage(summary))
        if len(results := at_stage(findings, Stage.RESULTS)):
            reply.promised_recall = results["promised"].mean()
        return reply


def _report(evaluation: Evaluation, *, per_query: bool) -> pb.Report:
    def query(comparison: Comparison, position: int) -> pb.QueryFidelity:
        figures = {name: float(values[position]) for name, values in vars(comparison).items()}
        return pb.QueryFidelity(
            position=position,
            id=evaluation.query_ids[position] if evaluation.query_ids else "",
            **{name: value for name, value in figures.items() if not math.isnan(value)},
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
        return pb.Estimate(**vars(value)) if value else None

    return pb.StageFidelity(
        queries=summary.queries,
        accuracy=estimate(summary.accuracy),
        beta=estimate(summary.beta),
        eta=estimate(summary.eta),
        beta_over_eta=estimate(summary.beta_over_eta),
    )
