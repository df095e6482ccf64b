def test_an_alias_is_set_switched_listed_and_dropped(nearfold, nf, create, name):
    old, new = create(2).name, create(3).name
    assert nearfold("alias", "set", name, old, "--json").json["previous"] is None
    assert f'no longer to "{old}"' in nearfold("alias", "set", name, new).out
    assert nf.collection(name).info().dim == 3
    assert nearfold("alias", "list", "--json").json[name] == new
    assert name in nearfold("alias", "list").out
    assert nearfold("alias", "drop", name).status == 0
    assert name not in nf.list_aliases()
    assert new in nf.list_collections()


def test_an_alias_needs_a_collection_and_cannot_drop_one(nearfold, nf, create, name):
    ran = nearfold("alias", "set", name, "absent")
    assert (ran.status, '"absent"' in ran.err) == (1, True)
    kept = create(2).name
    assert nearfold("alias", "drop", kept).status == 1
    assert kept in nf.list_collections()
