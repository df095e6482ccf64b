"""A transport to shards in this process, whose requests a test can watch, fail or hold back."""

from functools import partial

from nearfold.index.errors import EngineError
from nearfold.index.sharding.transport import Transport


class Intercepted(Transport):
    """`intercept(number, request, run)` stands between each request and its shard."""

    def __init__(self, shards):
        self.nodes, self.shards = ["here"] * len(shards), shards
        self.intercept = lambda number, request, run: run()

    def attempt(self, requests):
        outcomes = {}
        for number, request in requests.items():
            try:
                run = partial(request.run, self.shards[number])
                outcomes[number] = self.intercept(number, request, run)
            except EngineError as error:
                outcomes[number] = error
        return outcomes

    def stream(self, number, request):
        return request.run(self.shards[number])
