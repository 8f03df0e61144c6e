/* Serving an invocation. The library's thread may run this code, which therefore calls neither the
 * library nor anything of Open MPI's that communicates. */
#include "osc.h"

enum { SMALL_SCRATCH = 512 };

/* A request that has been checked. */
struct job {
    const struct target *target;
    const struct invocation *invocation;
    const struct segment *segments;
    size_t size; /* of all the segments */
};

static size_t size_of(const struct segment *segment)
{
    return (size_t)segment->length * segment->count;
}

static bool is_within(const struct target *target, const struct segment *segment)
{
    if (target->window->flavor == MPI_WIN_FLAVOR_DYNAMIC)
        return is_attached(target->window, segment);
    int64_t last;
    return !__builtin_mul_overflow(segment->stride, segment->count - 1, &last) &&
           !__builtin_add_overflow(last, segment->offset, &last) && MIN(segment->offset, last) >= 0 &&
           MAX(segment->offset, last) <= target->size - segment->length;
}

static void copy_segment(const struct job *job, const struct segment *segment, char *packed, size_t size,
                         bool packing)
{
    char *first = byte_at(job->target->mapping, segment->offset);
    if (!devices_in_use) {
        struct strided layout = {.block = segment->length,
                                 .depth = segment->count > 1,
                                 .levels = {{segment->count, segment->stride}}};
        if (packing)
            strided_pack(&layout, first, 0, packed, size);
        else
            strided_unpack(&layout, first, 0, packed, size);
        return;
    }
    for (size_t done = 0; done < size; done += segment->length, first = byte_at(first, segment->stride)) {
        struct typed_buffer run = bytes_at(first, MIN(segment->length, size - done));
        if (packing)
            buffer_pack(run, packed + done);
        else
            buffer_unpack(run, packed + done, run.count);
    }
}

/* Copies the first `size` bytes of the segments to `packed`, or from it. */
static void copy_segments(const struct job *job, const void *packed, size_t size, bool packing)
{
    size_t done = 0;
    for (const struct segment *segment = job->segments; done < size; done += size_of(segment++))
        copy_segment(job, segment, (char *)packed + done, MIN(size_of(segment), size - done), packing);
}

static void reduce_into_segments(const struct job *job, MPI_Op op, ompi_datatype_t *element)
{
    const struct invocation *invocation = job->invocation;
    size_t size = invocation->operand_size;
    if (job->segments->length >= size && !devices_in_use) {
        accumulate_packed(op, element, invocation->operands,
                          byte_at(job->target->mapping, job->segments->offset), size);
        return;
    }
    _Alignas(max_align_t) char small[SMALL_SCRATCH];
    char *values = size <= sizeof small ? small : allocate_or_abort(size);
    copy_segments(job, values, size, true);
    accumulate_packed(op, element, invocation->operands, values, size);
    copy_segments(job, values, size, false);
    if (values != small)
        free(values);
}

static int accumulate(const struct job *job, char *previous, size_t previous_size)
{
    const struct invocation *invocation = job->invocation;
    MPI_Op op = op_numbered(invocation->op);
    ompi_datatype_t *element = element_numbered(invocation->element);
    if (!op || !element)
        return TP_ERR_ARGUMENT;
    accumulate_lock(job->target->locks);
    copy_segments(job, previous, previous_size, true);
    if (invocation->kind != COMPARE_SWAP)
        reduce_into_segments(job, op, element);
    else if (swap_is_due(previous, invocation->operands, previous_size))
        copy_segments(job, invocation->operands, previous_size, false);
    accumulate_unlock(job->target->locks);
    return TP_OK;
}

static bool check(struct job *job, size_t length)
{
    const struct invocation *invocation = job->invocation;
    if (length < sizeof *invocation || invocation->segment_count == 0 ||
        length !=
            segments_offset(invocation->operand_size) + invocation->segment_count * sizeof(struct segment))
        return false;
    job->segments = (const void *)((const char *)invocation + segments_offset(invocation->operand_size));
    for (uint32_t i = 0; i < invocation->segment_count; i++) {
        if (!size_of(&job->segments[i]) || !is_within(job->target, &job->segments[i]))
            return false;
        job->size += size_of(&job->segments[i]);
    }
    return true;
}

int invocation_serve(void *target, const void *request, size_t length, void *reply, size_t reply_length)
{
    struct job job = {.target = target, .invocation = request};
    if (!check(&job, length))
        return TP_ERR_ACCESS;
    const struct invocation *invocation = request;
    if (invocation->kind == FIND_REGION && reply_length == sizeof(struct region)) {
        *(struct region *)reply = attached_region(job.target->window, (uintptr_t)job.segments->offset);
        return TP_OK;
    }
    if (reply_length > job.size ||
        (invocation->kind == COMPARE_SWAP ? invocation->operand_size != 2 * reply_length
                                          : invocation->operand_size > job.size))
        return TP_ERR_ARGUMENT;
    if (invocation->kind == PUT)
        copy_segments(&job, invocation->operands, invocation->operand_size, false);
    else if (invocation->kind == GET)
        copy_segments(&job, reply, reply_length, true);
    else
        return accumulate(&job, reply, reply_length);
    return TP_OK;
}
