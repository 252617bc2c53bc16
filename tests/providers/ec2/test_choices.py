"""Which choice is next, when there are many and each refusal is slow."""

from itertools import product

import pytest

from hostler.providers.ec2.launching.choices import IN_A_ROW, Choices
from hostler.providers.ec2.launching.launch_failures import NO_CAPACITY, Choice, LaunchFailure

REFUSAL_S = 2
BOTH = ("spot", "on-demand")


class Search:
    """Six types in six subnets."""

    def __init__(self, markets):
        self.now = 0
        self.choices = Choices(lambda: self.now)
        self.all = [Choice("pool", *place) for place in product(markets, "abcdef", "123456")]

    def tries_until(self, works, failure=NO_CAPACITY):
        tried = []
        for _ in range(500):
            self.now += REFUSAL_S
            if equals := self.choices.best(self.all):
                tried.append(choice := self.choices.next_of(equals))
                if works(choice):
                    self.choices.gave(choice, 1, 1)
                    return tried
                fallback = choice.market != self.all[-1].market
                self.choices.refused(choice, failure, "no", asked=1, fallback=fallback)
        pytest.fail("the job was stranded")


def test_a_few_spot_refusals_lead_to_on_demand_and_spot_resumes_where_it_left_off():
    search = Search(BOTH)

    def spot_tries():
        return set(search.tries_until(lambda choice: choice.market == "on-demand")[:-1])

    first = spot_tries()
    assert (len(first), spot_tries()) == (IN_A_ROW, set())
    search.now += 60
    assert len(first | spot_tries()) == 2 * IN_A_ROW


@pytest.mark.parametrize("markets", [BOTH, ("spot",), ("on-demand",)])
def test_whichever_choice_alone_has_capacity_is_reached(markets):
    for only in Search(markets).all[5::6]:
        tried = Search(markets).tries_until(only.__eq__)
        in_its_market = [choice for choice in tried if choice.market == only.market]
        assert len(in_its_market) == len(set(in_its_market))


def test_wrong_subnets_do_not_rest_one_that_works():
    search = Search(("on-demand",))
    wrong = LaunchFailure("set-up", ("subnet",), 30, "{}", "")
    good, *others = search.all[:6]
    search.choices.gave(good, 1, 1)
    for choice in others:
        search.choices.refused(choice, wrong, "no", asked=1, fallback=False)
    assert search.choices.best(search.all) == [good]
