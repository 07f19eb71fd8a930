"""Reading OpenVINO's IR."""
