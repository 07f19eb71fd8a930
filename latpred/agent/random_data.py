"""The old path of `measure.random_data`."""

from .measure.random_data import fill_weight_pools, make_feeds, with_appended_weights

__all__ = ["fill_weight_pools", "make_feeds", "with_appended_weights"]
