from torchrec_asv.analysis.explanation import Node, Profile, compare_profiles


def profile(guards, **operators):
    guard = Node("guard", "torchrec/a.py", 1, guards, guards * 0.1, [])
    rows = {name: (1, seconds, 0) for name, seconds in operators.items()}
    return Profile(Node("one call", "", 0, 1, 100, [guard]), rows)


def test_new_calls_rank_above_the_noise_of_unchanged_operators():
    profiles = [profile(0, up=20, down=20, flat=20), profile(50, up=30, down=10, flat=21)]
    found = compare_profiles(profiles, (100, 105), lambda *_: False, by_bytes=False)
    assert [cause.name for cause in found.causes] == ["guard", "up"]
    assert found.causes[0].seconds == (0, 5)
