"""Serves a composition function on Crossplane's Python SDK: function.py PORT VERSION PROGRAM [CERTIFICATES]

The file PROGRAM is run for each call, with `req`, `rsp` and `call`. It may set `raw` to bytes that are sent in place of
`rsp`.
"""

import functools
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
from crossplane.function import request, resource, response, runtime
from crossplane.function.proto.v1 import run_function_pb2 as fn

port, version, program, *certificates = sys.argv[1:]
compiled = functools.cache(lambda text: compile(text, program, "exec"))


def run(req, call):
    print("called", flush=True)
    names = {"fn": fn, "grpc": grpc, "request": request, "resource": resource, "response": response}
    names |= {"req": req, "rsp": response.to(req), "call": call}
    exec(compiled(Path(program).read_text()), names)
    return names["raw"] if "raw" in names else names["rsp"].SerializeToString()


method = grpc.unary_unary_rpc_method_handler(run, fn.RunFunctionRequest.FromString)
service = f"apiextensions.fn.proto.{version}.FunctionRunnerService"
server = grpc.server(ThreadPoolExecutor(32), [grpc.method_handlers_generic_handler(service, {"RunFunction": method})])
if certificates:
    server.add_secure_port(f"127.0.0.1:{port}", runtime.load_credentials(certificates[0]))
else:
    server.add_insecure_port(f"127.0.0.1:{port}")
server.start()
print("serving", flush=True)
server.wait_for_termination()
