"""The devices that can be emulated. A module here adds to them by listing its `TARGETS`."""
