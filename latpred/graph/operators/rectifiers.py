"""The activations that a network could be trained with ReLU in place of, by their usual names."""

RECTIFIERS = {
    **{op: op for op in ("HardSwish", "Mish")},
    **{op: op.upper() for op in ("Gelu", "Elu", "Selu", "Celu")},
    **dict.fromkeys(("com.microsoft:Gelu", "com.microsoft:QuickGelu"), "GELU"),
    "Swish": "SiLU",
    "LeakyRelu": "LeakyReLU",
    "PRelu": "PReLU",
}
# Exporters write many as x · gate(x). The first of these that the gate has gives the name.
GATES = {
    "Softplus": "Mish",
    "Erf": "GELU",
    "Tanh": "GELU",
    "Sigmoid": "SiLU",
    "HardSigmoid": "HardSwish",
    "Clip": "HardSwish",
}
