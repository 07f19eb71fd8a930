"""The features of kernels, and the models that predict time from them."""
