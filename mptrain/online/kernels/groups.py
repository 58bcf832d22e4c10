"""Vectors of eight features, which have the same width on every CPU.

A list's last group may be *short*. It is still loaded whole, so readable memory must follow.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from mptrain.online.layout import SLOT_FLOATS
from mptrain.runtime.jit import call_llvm, instruction

GROUP = 8
FLOAT = ir.FloatType()
INT = ir.IntType(32)
FLOATS = ir.VectorType(FLOAT, GROUP)
INTS = ir.VectorType(INT, GROUP)
MASK = ir.VectorType(ir.IntType(1), GROUP)
SLOT = ir.VectorType(FLOAT, SLOT_FLOATS)


def load(builder: Any, pointer: Any, kind: Any) -> Any:
    return builder.load(builder.bitcast(pointer, kind.as_pointer()), align=4)


def store(builder: Any, pointer: Any, group: Any) -> None:
    builder.store(group, builder.bitcast(pointer, group.type.as_pointer()), align=4)


def shuffle(builder: Any, first: Any, second: Any, lanes: Any) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(INT, len(lanes))(list(lanes)))


def splat(builder: Any, value: Any) -> Any:
    group = builder.insert_element(ir.VectorType(value.type, GROUP)(None), value, INT(0))
    return shuffle(builder, group, group, [0] * GROUP)


def first_lanes(builder: Any, size: Any) -> Any:
    """Return a mask of the first `size` lanes."""
    sizes = splat(builder, builder.trunc(size, INT))
    return builder.icmp_signed("<", INTS(list(range(GROUP))), sizes)


def any_lane(builder: Any, mask: Any) -> Any:
    bits = builder.bitcast(mask, ir.IntType(GROUP))
    return builder.icmp_signed("!=", bits, bits.type(0))


class Group:
    """Eight floats in code that is being generated. A plain number stands for eight of itself."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder = builder
        if not isinstance(value, ir.Value):
            value = FLOAT(float(value))
        self.value = splat(builder, value) if value.type == FLOAT else value

    def _of(self, other: Any) -> Any:
        return (other if isinstance(other, Group) else Group(self.builder, other)).value

    def _call(self, name: str) -> "Group":
        result = call_llvm(self.builder, f"llvm.{name}.v8f32", FLOATS, self.value)
        return Group(self.builder, result)

    def __add__(self, other: Any) -> "Group":
        return Group(self.builder, self.builder.fadd(self.value, self._of(other)))

    def __mul__(self, other: Any) -> "Group":
        return Group(self.builder, self.builder.fmul(self.value, self._of(other)))

    def __truediv__(self, other: Any) -> "Group":
        return Group(self.builder, self.builder.fdiv(self.value, self._of(other)))

    def __abs__(self) -> "Group":
        return self._call("fabs")

    def __gt__(self, other: Any) -> Any:
        return self.builder.fcmp_ordered(">", self.value, self._of(other))

    def __lt__(self, other: Any) -> Any:
        return self.builder.fcmp_ordered("<", self.value, self._of(other))

    def sqrt(self) -> "Group":
        return self._call("sqrt")

    def reciprocal(self) -> "Group":
        return Group(self.builder, 1) / self

    def where(self, mask: Any, other: Any) -> "Group":
        """Return these lanes where the mask is set, and the other's elsewhere."""
        return Group(self.builder, self.builder.select(mask, self.value, self._of(other)))

    def at_least(self, other: Any) -> "Group":
        return self.where(self > other, other)

    def at_most(self, other: Any) -> "Group":
        return self.where(self < other, other)


def _transposed(builder: Any, rows: list[Any]) -> list[Any]:
    """Transpose the two 4 x 4 squares that the halves of four vectors form."""

    def mix(first: Any, second: Any, lanes: tuple[int, ...]) -> Any:
        return shuffle(builder, first, second, [*lanes, *(lane + 4 for lane in lanes)])

    return [
        mix(mix(rows[0], rows[1], singles), mix(rows[2], rows[3], singles), pairs)
        for singles in ((0, 8, 1, 9), (2, 10, 3, 11))
        for pairs in ((0, 1, 8, 9), (2, 3, 10, 11))
    ]


class Features:
    """The values and the table's slots of `size` features, in code that is being generated.

    A short group repeats its last feature, so the spare lanes store what that one stores.
    """

    def __init__(self, builder: Any, table: Any, slots: Any, values: Any, size: Any) -> None:
        self._builder = builder
        self.real = first_lanes(builder, size)
        last = builder.sub(size, size.type(1))
        loaded = Group(builder, load(builder, values, FLOATS))
        self.values = loaded.where(self.real, builder.load(builder.gep(values, [last])))
        self._places = []
        for lane in map(size.type, range(GROUP)):
            index = builder.select(builder.icmp_signed("<", lane, last), lane, last)
            # A plain load would become a slower extraction from the vector in `all_differ`.
            slot = builder.load_atomic(builder.gep(slots, [index]), "monotonic", align=4)
            slot = builder.zext(slot, cgutils.intp_t)
            self._places.append(builder.gep(builder.bitcast(table, SLOT.as_pointer()), [slot]))

    def gather(self) -> list[Group]:
        """Return a group for each of a slot's four floats."""
        builder = self._builder
        slots = [builder.load(place, align=4) for place in self._places]
        rows = [shuffle(builder, slots[n], slots[n + 4], range(GROUP)) for n in range(4)]
        return [Group(builder, column) for column in _transposed(builder, rows)]

    def scatter(self, *columns: Group) -> None:
        builder = self._builder
        for n, row in enumerate(_transposed(builder, [column.value for column in columns])):
            for half in (0, 4):
                slot = shuffle(builder, row, row, range(half, half + 4))
                builder.store(slot, self._places[n + half], align=4)


@instruction
def all_differ(context: Any, slots: Any) -> Any:
    """Return whether a whole group's slots all differ. A repeated one needs its updates in turn."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        group = load(builder, values[0], INTS)
        equal = MASK(None)
        # Turning the own half and the other half pairs all lanes, for less than turning the whole.
        for half, turn in ((0, 1), (0, 2), (4, 0), (4, 1), (4, 2)):
            lanes = [(lane ^ half) & 4 | (lane + turn) & 3 for lane in range(GROUP)]
            others = shuffle(builder, group, group, lanes)
            equal = builder.or_(equal, builder.icmp_signed("==", group, others))
        return builder.not_(any_lane(builder, equal))

    return types.boolean(slots), generate


@instruction
def distinct_slots(context: Any, slots: Any, count: Any) -> Any:
    """Return the size of the longest group at the start of `count` slots that repeats none."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        group = load(builder, values[0], INTS)
        stops = builder.not_(first_lanes(builder, values[1]))
        for distance in range(1, GROUP):
            earlier = shuffle(
                builder, INTS(-1), group, range(GROUP - distance, 2 * GROUP - distance)
            )
            stops = builder.or_(stops, builder.icmp_signed("==", group, earlier))
        bits = builder.bitcast(stops, ir.IntType(GROUP))
        return builder.zext(builder.cttz(bits, cgutils.false_bit), cgutils.intp_t)

    return types.int64(slots, types.int64), generate
