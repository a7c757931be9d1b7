from pyvox.studies.trajectories.search import best, constant, local_search, random_search, switches

ACTIONS = "abcd"


def distance_to(target):
    return lambda schedule: sum(ours != theirs for ours, theirs in zip(schedule, target, strict=True))


def test_searches_spend_equal_evaluations_and_keep_the_constant_schedules():
    calls = []

    def error(schedule):
        calls.append(schedule)
        return distance_to("aabbccdd")(schedule)

    for search in (
        lambda: local_search(error, ACTIONS, 8, 30, 1),
        lambda: local_search(error, ACTIONS, 8, 30, 7),
        lambda: random_search(error, ACTIONS, 8, 30),
    ):
        calls.clear()
        found = search()
        assert list(found) == calls and len(calls) == 30
        assert calls[:4] == constant(ACTIONS, 8)
        assert search() == found


def test_one_switch_search_covers_its_family_and_no_more():
    found = local_search(distance_to("aaabbbbb"), ACTIONS, 8, 1000, 1)
    assert len(found) == 4 + 4 * 3 * 7
    assert max(map(switches, found)) == 1
    assert best(found) == tuple("aaabbbbb")


def test_local_search_beats_random_search_where_there_is_structure():
    error = distance_to("aaccccbb")
    assert min(local_search(error, ACTIONS, 8, 300, 7).values()) == 0
    assert min(random_search(error, ACTIONS, 8, 300).values()) > 0


def test_a_small_family_ends_the_search():
    assert len(random_search(len, ACTIONS, 2, 100)) == len(local_search(len, ACTIONS, 2, 100, 1)) == 16
