"""Shards in this process."""

from functools import partial

from nearfold.index.errors import EngineError
from nearfold.index.sharding.transport import Transport


class Nearby(Transport):
    """`intercept(number, job, run)` stands between each job and its shard."""

    def __init__(self, shards):
        self.nodes, self.shards = ["here"] * len(shards), shards
        self.intercept = lambda number, job, run: run()

    def attempt(self, jobs, **_):
        outcomes = {}
        for number, job in jobs.items():
            try:
                outcomes[number] = self.intercept(number, job, partial(job, self.shards[number]))
            except EngineError as error:
                outcomes[number] = error
        return outcomes

    def stream(self, number, job):
        return job(self.shards[number])
