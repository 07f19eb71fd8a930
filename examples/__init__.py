"""Scripts to read and run. The benchmarks import the pretrained classifier from here."""
