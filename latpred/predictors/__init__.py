"""Predictors of time, and the profile that stores them."""
