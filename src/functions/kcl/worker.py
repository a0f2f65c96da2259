"""Evaluates KCL programs for the daemon: one line of JSON in, and one out.

The first line says how to confine this process. That happens once the engine is loaded, so that afterwards not even
Python's own files have to be readable.
"""

import ctypes
import json
import os
import resource
import signal
import struct
import sys
from typing import Any

Message = dict[str, Any]

# These numbers are the same on every architecture.
LANDLOCK_CREATE_RULESET, LANDLOCK_ADD_RULE, LANDLOCK_RESTRICT_SELF = 444, 445, 446
LANDLOCK_VERSION_QUERY = LANDLOCK_PATH_BENEATH = 1
READ_FILE, READ_DIR = 1 << 2, 1 << 3
# What later versions of Landlock add needs system calls that the seccomp filter refuses, O_TRUNC aside.
FIRST_VERSION_RIGHTS, TRUNCATE, TRUNCATE_VERSION = (1 << 13) - 1, 1 << 14, 3
PR_SET_SECCOMP, PR_SET_NO_NEW_PRIVS, SECCOMP_MODE_FILTER = 22, 38, 2
BPF_INSTRUCTION = "=HBBI"


def system(name: str, what: str, *arguments: int | bytes | None) -> int:
    function = getattr(ctypes.CDLL(None, use_errno=True), name)
    result: int = function(*(ctypes.c_long(it) if isinstance(it, int) else it for it in arguments))
    if result < 0:
        raise OSError(f"{what} is not available here ({os.strerror(ctypes.get_errno())})")
    return result


def allow_only_reading(directories: list[str]) -> None:
    version = system("syscall", "Landlock", LANDLOCK_CREATE_RULESET, None, 0, LANDLOCK_VERSION_QUERY)
    rights = struct.pack("=Q", FIRST_VERSION_RIGHTS | (TRUNCATE if version >= TRUNCATE_VERSION else 0))
    ruleset = system("syscall", "Landlock", LANDLOCK_CREATE_RULESET, rights, len(rights), 0)
    for directory in directories:
        rule = struct.pack("=Qi", READ_FILE | READ_DIR, os.open(directory, os.O_PATH))
        system("syscall", "Landlock", LANDLOCK_ADD_RULE, ruleset, LANDLOCK_PATH_BENEATH, rule, 0)
    system("syscall", "Landlock", LANDLOCK_RESTRICT_SELF, ruleset, 0)


def install_filter(instructions: list[list[int]]) -> None:
    code = ctypes.create_string_buffer(b"".join(struct.pack(BPF_INSTRUCTION, *it) for it in instructions))
    program = struct.pack("HP", len(instructions), ctypes.addressof(code))
    system("prctl", "seccomp", PR_SET_SECCOMP, SECCOMP_MODE_FILTER, program, 0, 0)


def confine(setup: Message) -> None:
    os.environ.clear()
    resource.setrlimit(resource.RLIMIT_AS, (setup["memory"], setup["memory"]))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    system("prctl", "no_new_privs", PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    allow_only_reading(setup["readable"])
    install_filter(setup["filter"])


def evaluate(api: Any, request: Message) -> Message:
    engine, arguments = api.API(plugin_agent=0), api.ExecProgramArgs(**request["program"])
    try:
        if request["settings"]:
            settings = engine.load_settings_files(api.LoadSettingsFilesArgs(files=request["settings"]))
            given = {argument.name for argument in arguments.args}
            options = (option for option in settings.kcl_options if option.key not in given)
            arguments.args.extend(api.Argument(name=option.key, value=option.value) for option in options)
            arguments.overrides.extend(settings.kcl_cli_configs.overrides)
            arguments.path_selector.extend(settings.kcl_cli_configs.path_selector)
        result = engine.exec_program(arguments)
    except Exception as error:  # The engine reports a program that does not compile as a bare Exception.
        return {"error": str(error) or type(error).__name__}
    return {"output": result.json_result, "printed": result.log_message, "error": result.err_message}


def main() -> None:
    # Whatever the engine writes to standard output must not pass for a reply.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)

    def reply(message: Message) -> None:
        replies.write(json.dumps(message).encode() + b"\n")
        replies.flush()

    setup = json.loads(sys.stdin.buffer.readline())
    try:
        from kcl_lib import api
    except ImportError as error:
        reply({"missing": str(error)})
        return
    # The first call loads all that any later one needs.
    evaluate(api, {"program": {"k_filename_list": ["prog.k"], "k_code_list": ["a = 1"]}, "settings": []})
    try:
        confine(setup)
    except (OSError, ValueError) as error:
        reply({"error": str(error)})
        return
    reply({})
    for line in sys.stdin.buffer:
        # The daemon ends a call that takes too long. This does, should the daemon be gone.
        signal.alarm(setup["seconds"])
        reply(evaluate(api, json.loads(line)))
        signal.alarm(0)


if __name__ == "__main__":
    main()
