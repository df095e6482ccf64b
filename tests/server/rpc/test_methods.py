from google.protobuf.descriptor_pb2 import MethodOptions

from nearfold.server.auth import Right
from nearfold.server.rpc.methods import POLICIES, all_methods


def test_every_method_of_the_protos_has_a_policy_and_a_name_of_its_own():
    names = [method.name for method in all_methods()]
    assert sorted(POLICIES) == sorted([*names, "Check", "Watch", "ServerReflectionInfo"])


def test_only_health_is_open_and_only_methods_without_side_effects_count_as_reads():
    for method in all_methods():
        harmless = method.GetOptions().idempotency_level == MethodOptions.NO_SIDE_EFFECTS
        allowed = {Right.SESSIONS, Right.READ if harmless else Right.WRITE}
        assert POLICIES[method.name].right in allowed, method.name
