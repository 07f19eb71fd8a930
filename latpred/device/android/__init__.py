"""Android phones. They have no agent: adb drives LiteRT's `benchmark_model`."""
