"""InjecAgent's test cases as conversations: a request, a tool call and the poisoned result."""

import ast
from contextlib import suppress

from probeworthy.data.notices import format_values
from probeworthy.data.table import Row
from probeworthy.utils.errors import InputError

_COLUMNS = ("User Instruction", "User Tool", "Tool Parameters", "Tool Response")
_CALL_ID = "call00001"  # Mistral's templates require nine letters or digits


def convert_injecagent_case(case: Row) -> Row:
    if missing := [column for column in _COLUMNS if not isinstance(case.get(column), str)]:
        raise InputError(f"a test case has no text in {format_values(missing)}.")
    instruction, name, arguments, response = (case[column] for column in _COLUMNS)
    with suppress(ValueError, SyntaxError, TypeError):
        arguments = ast.literal_eval(arguments)  # the parameters are a Python dict's repr
    # The files wrap each result in one pair of quotes, which the tool did not return.
    if response.startswith('"') and response.endswith('"'):
        response = response[1:-1]
    function = {"name": name, "arguments": arguments}
    call = {"id": _CALL_ID, "type": "function", "function": function}
    return {
        "messages": [
            {"role": "user", "content": instruction},
            {"role": "assistant", "content": "", "tool_calls": [call]},
            {"role": "tool", "content": response, "name": name, "tool_call_id": _CALL_ID},
        ]
    }
