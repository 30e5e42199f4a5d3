"""Static costs of a program that XLA has optimized for a GPU, parsed from its HLO text."""

import dataclasses
import math
import re

_COMPUTATION_PATTERN = re.compile(r"^(?P<entry>ENTRY )?(?P<name>%\S+) \(.*\{\n(?P<body>(?:.+\n)*?)\}", re.MULTILINE)
_INSTRUCTION_PATTERN = re.compile(r"^\s*(?:ROOT )?(%\S+) = (.*?) ([a-z][\w-]*)\((.*?)\)(.*)$", re.MULTILINE)
_ARRAY_PATTERN = re.compile(r"\b(pred|[a-z]+(\d+)\w*)\[([\d,]*)\]")
_KERNEL_OPCODES = ("fusion", "custom-call", "copy", "sort")
_SMALL_KERNEL_BYTES = 1_000_000


@dataclasses.dataclass(frozen=True)
class Computation:
    """The kernels that an HLO computation launches directly, and its while loops.

    Attributes:
        kernel_bytes: For each kernel, the total size of its operands and results.
        loops: For each while loop, its body and its trip count, which is None if it depends on the data.
    """

    kernel_bytes: list[int]
    loops: list[tuple["Computation", int | None]]

    def get_executed_kernel_bytes(self) -> list[int]:
        """Return `kernel_bytes`, extended by the kernels of each loop iteration. An unknown trip count counts as 1."""
        kernel_bytes = list(self.kernel_bytes)
        for body, trip_count in self.loops:
            kernel_bytes += body.get_executed_kernel_bytes() * (trip_count or 1)
        return kernel_bytes

    def summarize(self) -> dict[str, int]:
        """Return the kernel launch count and the memory traffic, both without and with the loop iterations."""
        executed = self.get_executed_kernel_bytes()
        return {
            "launches": len(self.kernel_bytes),
            "small_launches": sum(size < _SMALL_KERNEL_BYTES for size in self.kernel_bytes),
            "traffic_bytes": sum(self.kernel_bytes),
            "while_loops": len(self.loops),
            "launches_with_loops": len(executed),
            "traffic_bytes_with_loops": sum(executed),
        }


def parse_entry_computation(hlo_text: str) -> Computation:
    """Parse the kernels and loops of a compiled program.

    Args:
        hlo_text: The optimized HLO, from `jax.stages.Compiled.as_text`.

    Returns:
        The entry computation.
    """
    matches = list(_COMPUTATION_PATTERN.finditer(hlo_text))
    bodies = {match["name"]: match["body"] for match in matches}

    def parse_computation(name: str) -> Computation:
        computation = Computation(kernel_bytes=[], loops=[])
        result_bytes: dict[str, int] = {}
        for instruction, shape, opcode, operands, attributes in _INSTRUCTION_PATTERN.findall(bodies[name]):
            result_bytes[instruction] = _count_bytes(shape, skip_workspace=opcode == "custom-call")
            if opcode in _KERNEL_OPCODES:
                operand_bytes = sum(result_bytes[operand] for operand in re.findall(r"%[\w.-]+", operands))
                computation.kernel_bytes.append(result_bytes[instruction] + operand_bytes)
            elif opcode == "while":
                trip_count = re.search(r'"known_trip_count":\{"n":"(\d+)"', attributes)
                body = parse_computation(re.findall(r"body=(%[\w.-]+)", attributes)[0])
                computation.loops.append((body, int(trip_count[1]) if trip_count else None))
        return computation

    return parse_computation(next(match["name"] for match in matches if match["entry"]))


def _count_bytes(shape: str, skip_workspace: bool) -> int:
    """Return the size of an HLO shape. `skip_workspace` excludes 8-bit integer arrays, a library call's workspace."""
    return sum(
        max(int(bits or 8) // 8, 1) * math.prod(int(size) for size in dimensions.split(",") if size)
        for dtype, bits, dimensions in _ARRAY_PATTERN.findall(shape)
        if not (skip_workspace and dtype in ("u8", "s8"))
    )
