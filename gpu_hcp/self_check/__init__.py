"""The self-check, which runs each stage on a small generated input and compares it with a reference implementation.

``core.self_check_results`` starts it in a child process. Each member of ``core.stages.Stage`` has a check function of
the same name in lower case, which takes the device and raises an exception if the stage fails.
"""
