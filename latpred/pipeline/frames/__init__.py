"""The frames that go in, from arrays, images and videos, and the results that come out."""
