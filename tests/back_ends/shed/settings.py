from hostler.config.fields import Location, ProviderTable, Size, key


class ShedNeeds(ProviderTable):
    """A pool's `shed` table."""

    minimum_billed_s = 600

    image: Location = key(..., "The folder of an unpacked runner.", launch_only=True)
    stalls: Size = key(2, "How many instances fit.")

    def spec(self, config):
        return {"image": str(self.image)}


SETTINGS = ShedNeeds
