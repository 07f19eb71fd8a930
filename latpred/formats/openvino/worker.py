"""A script that has OpenVINO read a model, fix its inputs and save it as an IR with known shapes.

It runs in a process of its own, because a damaged file can crash or hang OpenVINO's readers.
"""

import json
import sys
from typing import Any

import numpy as np

FIXED_STATE = "~fixed"  # follows the name of a variable whose size was fixed


def _fix_states(model: Any, ov: Any) -> None:
    """Give each state of free size the size that it starts with."""
    reads = [x for x in model.get_ordered_ops() if x.get_type_name() == "ReadValue"]
    for read in (x for x in reads if x.get_output_partial_shape(0).is_dynamic):
        if read.inputs():
            shape = read.get_input_partial_shape(0)
        else:
            shape = ov.PartialShape(read.get_output_partial_shape(0).get_min_shape())
        # The variable itself stays free, since what is assigned to it may be larger.
        info = ov.op.util.VariableInfo()
        info.data_shape, info.data_type = shape, read.get_output_element_type(0)
        info.variable_id = read.get_variable_id() + FIXED_STATE
        variable = ov.op.util.Variable(info)
        model.add_variables([variable])
        fixed = ov.op.read_value(*read.input_values(), variable)
        read.output(0).replace(fixed.output(0))
    if reads:
        model.validate_nodes_and_infer_types()


def _convert(request: dict[str, Any]) -> None:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # it is on by default
    import openvino as ov

    model = ov.Core().read_model(*request["files"])
    ports = {port.get_node().get_friendly_name(): port for port in model.inputs}
    ports |= {name: port for port in model.inputs for name in port.get_names()}
    if request["is_tensorflow"]:
        ports = {name.removesuffix(":0"): port for name, port in ports.items()}
    for name in ports.keys() & request["shapes"]:
        ports[name].get_node().set_partial_shape(ov.PartialShape(request["shapes"][name]))
    for name in ports.keys() & request["values"]:
        dtype = ports[name].get_element_type().to_dtype()
        value = ov.op.Constant(np.full(request["shapes"][name], request["values"][name], dtype))
        for reader in ports[name].get_target_inputs():
            reader.replace_source_output(value.output(0))
    model.validate_nodes_and_infer_types()
    _fix_states(model, ov)
    if request["is_tensorflow"]:
        from openvino._offline_transformations import apply_moc_transformations

        # As the runtime does: fold batch norms, and cancel the transpositions that are left.
        apply_moc_transformations(model, True)
    ov.save_model(model, request["target"], compress_to_fp16=False)


if __name__ == "__main__":
    try:
        _convert(json.load(sys.stdin))
    except Exception as error:  # OpenVINO raises many unrelated types
        print(json.dumps(str(error)))
        sys.exit(1)
