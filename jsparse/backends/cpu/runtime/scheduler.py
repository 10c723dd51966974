"""The one FFI handler, and the loop in which threads share out a call's tasks.

A call is `phases * members * parts` tasks, claimed in order from an atomic counter. A task waits
for the phases before its own, whose tasks running threads have all claimed: so a call ends even
if the pool never lends a thread.
"""

from collections.abc import Callable

from jsparse.backends.cpu.intrinsics.memory import (
    call,
    fetch_add,
    observe,
    peek,
    poke,
    services,
    set_all_bits,
    stack_words,
)
from jsparse.backends.cpu.intrinsics.scalars import clamp
from jsparse.backends.cpu.runtime import abi


def _word(path: str) -> int:
    return abi.offset(path) // 8


EXTENSION, API, CONTEXT = (_word(f"CallFrame.{name}") for name in ("extension_start", "api", "ctx"))
ARG_COUNT, ARGS = _word("CallFrame.args.size"), _word("CallFrame.args.args")
RET_COUNT, RETS = _word("CallFrame.rets.size"), _word("CallFrame.rets.rets")
ATTRS, ARRAY_DATA = _word("CallFrame.attrs.attrs"), _word("Array.data")
DATA, RANK, DIMS = (_word(f"Buffer.{name}") for name in ("data", "rank", "dims"))
SCHEDULE, NUM_THREADS = (
    _word(f"Api.XLA_FFI_ThreadPool_{name}") for name in ("Schedule", "NumThreads")
)
# Both requests to the pool begin alike: their size, an extension, the context, one more pointer.
REQUEST_CONTEXT, REQUEST_TARGET, REQUEST_DATA = (
    _word(f"ThreadPool_Schedule_Args.{name}") for name in ("ctx", "task", "data")
)
SCHEDULE_BYTES = abi.STRUCTS["ThreadPool_Schedule_Args"].itemsize
NUM_THREADS_BYTES = abi.STRUCTS["ThreadPool_NumThreads_Args"].itemsize
METADATA, VERSION = (
    _word("Metadata_Extension.metadata"),
    _word("Metadata.api_version.major_version"),
)
EXTENSION_TYPE, NEXT_EXTENSION = _word("Extension_Base.type"), _word("Extension_Base.next")
VERSION_WORD = abi.API_MAJOR | abi.API_MINOR << 32  # Two 32-bit fields, little-endian as jaxlib is.
ERROR_DESTROY = _word("Api.XLA_FFI_Error_Destroy")

HUGE_PAGE, MADV_HUGEPAGE = 2 << 20, 14
SPINS_BEFORE_YIELD = 20_000
MOST_CLAIMS = 256  # In a phase. Many small members are claimed several at a time.


def work() -> Callable[[int], int]:
    """Runs tasks of a job until none is left, then gives up this thread's share of the job."""

    def kernel(job: int) -> int:
        config, n_batch, n_buffers = (
            job + 8 * abi.CONFIG,
            peek(job, abi.N_BATCH),
            peek(job, abi.N_BUFFERS),
        )
        parts = peek(config, abi.PARTS)
        per_phase = clamp(peek(job, abi.MEMBERS) * parts, 1, peek(job, abi.TASKS))
        task = stack_words(abi.TASK_BUFFERS + 3 * n_buffers)
        poke(task, abi.TASK_CONFIG, config)
        at_once, claimed, stop, finished = 1 + per_phase // MOST_CLAIMS, 0, 0, 0
        while True:
            if claimed == stop or claimed % per_phase == 0:
                if finished:
                    fetch_add(job, abi.DONE, finished)
                finished = 0
            if claimed == stop:
                claimed = fetch_add(job, abi.NEXT, at_once)
                stop = clamp(claimed + at_once, claimed, peek(job, abi.TASKS))
                if claimed == stop:
                    break
            phase, member = claimed // per_phase, claimed % per_phase // parts
            poke(task, abi.TASK_PHASE, phase)
            poke(task, abi.TASK_PART, claimed % parts)
            k = 0
            while k < n_buffers:
                buffer = job + 8 * (abi.BATCH + n_batch + k * (2 + n_batch))
                outer, start, axis = member, 0, n_batch - 1
                while axis > 0:
                    start += outer % peek(job, abi.BATCH + axis) * peek(buffer, 2 + axis)
                    outer //= peek(job, abi.BATCH + axis)
                    axis -= 1
                start += outer * peek(buffer, 2) if n_batch else 0
                poke(task, abi.TASK_BUFFERS + 3 * k, peek(buffer, 0))
                poke(task, abi.TASK_BUFFERS + 3 * k + 1, start)
                poke(task, abi.TASK_BUFFERS + 3 * k + 2, peek(buffer, 1))
                k += 1
            spins = 0
            while phase and observe(job, abi.DONE) < phase * per_phase:
                spins += 1
                if spins > SPINS_BEFORE_YIELD:
                    call(peek(services(), abi.YIELD), 0, 0, 0)
            poke(task, abi.TASK_GAVE_UP, 0)
            call(peek(config, abi.KERNEL), task, 0, 0)
            if peek(task, abi.TASK_GAVE_UP):
                result = task + 8 * (abi.TASK_BUFFERS + 3 * peek(config, abi.RESULT))
                address = peek(result, 0) + peek(config, abi.RESULT_ITEMSIZE) * peek(result, 1)
                poke(job, abi.BATCH + n_batch + n_buffers * (2 + n_batch) + member, address)
                poke(job, abi.GAVE_UP, 1)
            claimed, finished = claimed + 1, finished + 1
        if fetch_add(job, abi.OWNERS, -1) == 1:
            call(peek(services(), abi.FREE), job, 0, 0)
        return 0

    return kernel


def handle() -> Callable[[int], int]:
    """XLA's entry point: describes the call as a job, and works on it with the pool's threads."""

    def kernel(frame: int) -> int:
        extension = peek(frame, EXTENSION)
        while extension:
            # At registration, XLA asks which FFI version we speak. The type has 32 bits.
            if peek(extension, EXTENSION_TYPE) & 0xFFFFFFFF == abi.METADATA_EXTENSION:
                poke(peek(extension, METADATA), VERSION, VERSION_WORD)
                return 0
            extension = peek(extension, NEXT_EXTENSION)
        table, config = services(), peek(peek(peek(frame, ATTRS), 0), ARRAY_DATA)
        n_args = peek(frame, ARG_COUNT)
        n_buffers, first = n_args + peek(frame, RET_COUNT), peek(peek(frame, RETS), 0)
        n_batch = peek(first, RANK) - peek(config, abi.RESULT_RANK)
        members, k = 1, 0
        while k < n_batch:
            members *= peek(peek(first, DIMS), k)
            k += 1
        abandoned = abi.BATCH + n_batch + n_buffers * (2 + n_batch)
        job = call(peek(table, abi.CALLOC), abandoned + members, 8, 0)
        k = 0
        while k < abi.SIZES + abi.MAX_SIZES:
            poke(job, abi.CONFIG + k, peek(config, k))
            k += 1
        k = abi.KERNELS
        # A kernel is in the table before XLA knows its name, and its id follows from that name.
        while observe(table, k) != peek(config, abi.KERNEL):
            k += 2
        poke(job, abi.CONFIG + abi.KERNEL, peek(table, k + 1))

        k = 0
        while k < n_batch:
            poke(job, abi.BATCH + k, peek(peek(first, DIMS), k))
            k += 1
        k = 0
        while k < n_buffers:
            source = (
                peek(peek(frame, ARGS), k) if k < n_args else peek(peek(frame, RETS), k - n_args)
            )
            buffer, data = job + 8 * (abi.BATCH + n_batch + k * (2 + n_batch)), peek(source, DATA)
            poke(buffer, 0, data)
            poke(buffer, 1, 1)
            length, axis = 1, peek(source, RANK) - 1
            while axis >= 0:
                extent = peek(peek(source, DIMS), axis)
                if axis >= n_batch:
                    poke(buffer, 1, length * extent)
                elif extent > 1:  # An axis of size 1 is shared by all members.
                    poke(buffer, 2 + axis, length)
                length *= extent
                axis -= 1
            if k >= n_args and 4 * length >= 2 * HUGE_PAGE and peek(table, abi.MADVISE):
                # Page faults on a large fresh result would cost more than computing it.
                start, end = (data + HUGE_PAGE - 1) & -HUGE_PAGE, (data + 4 * length) & -HUGE_PAGE
                call(peek(table, abi.MADVISE), start, end - start, MADV_HUGEPAGE)
            k += 1

        per_phase = members * peek(config, abi.PARTS)
        tasks = per_phase * peek(config, abi.PHASES)
        poke(job, abi.TASKS, tasks)
        poke(job, abi.MEMBERS, members)
        poke(job, abi.N_BATCH, n_batch)
        poke(job, abi.N_BUFFERS, n_buffers)
        api, request, helpers = peek(frame, API), stack_words(REQUEST_DATA + 2), 0
        poke(request, 1, 0)
        poke(request, REQUEST_CONTEXT, peek(frame, CONTEXT))
        if per_phase > 1:
            poke(request, 0, NUM_THREADS_BYTES)
            poke(request, REQUEST_TARGET, request + 8 * (REQUEST_DATA + 1))
            error = call(peek(api, NUM_THREADS), request, 0, 0)
            if error:  # There is no pool.
                poke(request, REQUEST_CONTEXT, error)
                call(peek(api, ERROR_DESTROY), request, 0, 0)
            else:
                threads = peek(request, REQUEST_DATA + 1)
                helpers = (threads if threads < per_phase else per_phase) - 1
        poke(job, abi.OWNERS, helpers + 2)  # A late helper may start after this call has returned.
        poke(request, 0, SCHEDULE_BYTES)
        poke(request, REQUEST_TARGET, peek(table, abi.WORK))
        poke(request, REQUEST_DATA, job)
        while helpers > 0:
            call(peek(api, SCHEDULE), request, 0, 0)
            helpers -= 1
        call(peek(table, abi.WORK), job, 0, 0)
        spins = 0
        while observe(job, abi.DONE) < tasks:
            spins += 1
            if spins > SPINS_BEFORE_YIELD:
                call(peek(table, abi.YIELD), 0, 0, 0)
        k, length = 0, peek(job, abi.BATCH + n_batch + n_args * (2 + n_batch) + 1)
        while peek(job, abi.GAVE_UP) and k < members:
            if peek(job, abandoned + k):
                set_all_bits(peek(job, abandoned + k), length * peek(config, abi.RESULT_ITEMSIZE))
            k += 1
        if fetch_add(job, abi.OWNERS, -1) == 1:
            call(peek(table, abi.FREE), job, 0, 0)
        return 0

    return kernel
