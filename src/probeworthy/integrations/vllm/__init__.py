"""Probes inside vLLM: a `Backend` in `backend`, and a plug-in for `vllm serve` in `plugin`.

`config` makes an engine use `worker` and `scheduler`, which return activations with each step's
output. `reader` collects those in the process that submits the requests.
"""
