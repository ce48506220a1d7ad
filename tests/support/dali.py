def operators_of(dali, pipeline):
    """Trace and serialise a pipeline, check its operators against DALI's registries, and return them."""
    assert pipeline.serialize()
    registries = {
        "cpu": dali.backend.RegisteredCPUOps(),
        "gpu": dali.backend.RegisteredGPUOps(),
        "mixed": dali.backend.RegisteredMixedOps(),
    }
    operators = {(getattr(each._op, "schema_name", "ExternalSource"), each._op.device) for each in pipeline._ops}
    assert {(name, device) for name, device in operators if name not in registries[device]} == set()
    return operators
