"""The CUDA kernel that draws tokens, in PTX. It follows `generation/sampling.py`.

A block works on each row, and sorts nothing. It finds the least logit that `top_k` keeps, then the
least that `top_p` keeps, then the token, each bit by bit with one sum over the row for each bit.
"""

from string import Template

THREADS = 1024

_WARP_SUM = "\n".join(
    f"shfl.sync.bfly.b32 %other, %sum, {lanes}, 31, 0xFFFFFFFF; add.f32 %sum, %sum, %other;"
    for lanes in (16, 8, 4, 2, 1)
)

# Of the tokens before `end` whose logit is at least `floor`: their count, or with a scale above
# zero their weight. Every thread gets the same sum.
_TOTAL = Template("""
.func (.reg .f32 %total) total_$dtype(
    .reg .b64 %base, .reg .b32 %end, .reg .f32 %floor, .reg .f32 %largest, .reg .f32 %scale)
{
    .shared .align 4 .f32 partial[32];
    .reg .pred %p, %counts;
    .reg .b16 %half;
    .reg .f32 %sum, %other, %value, %weight;
    .reg .f64 %double;
    .reg .b32 %thread, %column, %lane, %warp, %shared, %slot;
    .reg .b64 %at;
    mov.u32 %thread, %tid.x;
    mov.u32 %column, %thread;
    mov.f32 %sum, 0f00000000;
    setp.eq.f32 %counts, %scale, 0f00000000;
next:
    setp.ge.u32 %p, %column, %end;
    @%p bra summed;
    mad.wide.u32 %at, %column, $item_bytes, %base;
    $load
    sub.f32 %weight, %value, %largest;
    mul.f32 %weight, %weight, %scale;
    ex2.approx.ftz.f32 %weight, %weight;
    selp.f32 %weight, 0f3F800000, %weight, %counts;
    setp.ge.f32 %p, %value, %floor;
    @%p add.f32 %sum, %sum, %weight;
    add.u32 %column, %column, $threads;
    bra next;
summed:
    $warp_sum
    and.b32 %lane, %thread, 31;
    shr.u32 %warp, %thread, 5;
    mov.u32 %shared, partial;
    mad.lo.u32 %slot, %warp, 4, %shared;
    setp.eq.u32 %p, %lane, 0;
    @%p st.shared.f32 [%slot], %sum;
    bar.sync 0;
    mad.lo.u32 %slot, %lane, 4, %shared;
    ld.shared.f32 %sum, [%slot];
    bar.sync 0;
    $warp_sum
    mov.f32 %total, %sum;
    ret;
}
""")

# The highest floor, from `least` up, at which the total still reaches `wanted`. Floats are searched
# as ordered integers. A key that stands for NaN gives `least` at the low end, and no total above.
_FLOOR = Template("""
.func (.reg .f32 %found) floor_$dtype(
    .reg .b64 %base, .reg .b32 %end, .reg .f32 %least, .reg .f32 %largest, .reg .f32 %scale,
    .reg .f32 %wanted)
{
    .reg .pred %p;
    .reg .b32 %key, %bit, %trial, %flip;
    .reg .f32 %floor, %sum, %best;
    mov.f32 %best, %least;
    mov.u32 %key, 0;
    mov.u32 %bit, 0x80000000;
next:
    or.b32 %trial, %key, %bit;
    setp.lt.s32 %p, %trial, 0;
    selp.b32 %flip, 0x80000000, 0xFFFFFFFF, %p;
    xor.b32 %flip, %flip, %trial;
    mov.b32 %floor, %flip;
    @!%p max.f32 %floor, %floor, %least;
    call (%sum), total_$dtype, (%base, %end, %floor, %largest, %scale);
    setp.ge.f32 %p, %sum, %wanted;
    @%p mov.u32 %key, %trial;
    @%p max.f32 %best, %best, %floor;
    shr.u32 %bit, %bit, 1;
    setp.neu.f32 %p, %sum, %wanted;
    setp.ne.and.u32 %p, %bit, 0, %p;
    @%p bra next;
    mov.f32 %found, %best;
    ret;
}
""")

# The likeliest token is in `ids` already. A row whose scale is zero keeps it.
_DRAW = Template("""
.visible .entry draw_$dtype(
    .param .u64 logits, .param .u64 columns, .param .u64 draws, .param .u64 ids,
    .param .u64 id_bytes) .maxntid $threads, 1, 1
{
    .reg .pred %p;
    .reg .b16 %half;
    .reg .f32 %scale, %top_k, %top_p, %uniform, %value, %floor, %sum, %wanted, %zero, %count;
    .reg .f64 %double;
    .reg .b32 %end, %token, %bit, %trial;
    .reg .b64 %row, %base, %size, %at, %id;
    cvt.u64.u32 %row, %ctaid.x;
    ld.param.u64 %at, [draws];
    mad.lo.u64 %at, %row, 16, %at;
    ld.global.v4.f32 {%scale, %top_k, %top_p, %uniform}, [%at];
    mov.f32 %zero, 0f00000000;
    setp.eq.f32 %p, %scale, %zero;
    @%p ret;
    ld.param.u64 %base, [logits];
    ld.param.u64 %size, [columns];
    cvt.u32.u64 %end, %size;
    mul.lo.u64 %size, %size, $item_bytes;
    mad.lo.u64 %base, %row, %size, %base;
    ld.param.u64 %id, [ids];
    ld.param.u64 %size, [id_bytes];
    mad.lo.u64 %id, %row, %size, %id;
    ld.global.u32 %token, [%id];
    mad.wide.u32 %at, %token, $item_bytes, %base;
    $load
    mov.f32 %floor, 0fFF800000;
    cvt.rn.f32.u32 %count, %end;
    setp.ge.f32 %p, %top_k, %count;
    @%p bra nucleus;
    call (%sum), floor_$dtype, (%base, %end, %floor, %value, %zero, %top_k);
    mov.f32 %floor, %sum;
nucleus:
    setp.ge.f32 %p, %top_p, 0f3F800000;
    @%p bra choose;
    call (%sum), total_$dtype, (%base, %end, %floor, %value, %scale);
    mul.f32 %wanted, %sum, %top_p;
    call (%sum), floor_$dtype, (%base, %end, %floor, %value, %scale, %wanted);
    mov.f32 %floor, %sum;
choose:
    call (%sum), total_$dtype, (%base, %end, %floor, %value, %scale);
    mul.rz.f32 %wanted, %sum, %uniform;
    mov.u32 %token, 0;
    mov.u32 %bit, 0x800000;
next:
    or.b32 %trial, %token, %bit;
    setp.ge.u32 %p, %trial, %end;
    @%p bra lower;
    call (%sum), total_$dtype, (%base, %trial, %floor, %value, %scale);
    setp.le.f32 %p, %sum, %wanted;
    @%p mov.u32 %token, %trial;
lower:
    shr.u32 %bit, %bit, 1;
    setp.ne.u32 %p, %bit, 0;
    @%p bra next;
    st.global.u32 [%id], %token;
    ret;
}
""")


def source(dtype: str, item_bytes: int, load: str) -> str:
    """Return the PTX for logits of one type. `load` reads `%value` from the address `%at`."""
    return "".join(
        each.substitute(
            dtype=dtype, item_bytes=item_bytes, load=load, threads=THREADS, warp_sum=_WARP_SUM
        )
        for each in (_TOTAL, _FLOOR, _DRAW)
    )
