"""The stressors' GPU code. The driver compiles it for whichever card it finds.

Each entry needs at most 32 registers, so that its threads can fill a multiprocessor.
"""

THREADS_PER_BLOCK = 256
CHAINS = 8
MULTIPLY_ADDS_PER_ROUND = 64
VECTOR_BYTES = 16
ROW_BYTES = THREADS_PER_BLOCK * VECTOR_BYTES
TRAFFIC_PER_BYTE = 4
"""Each byte of `amount` is read and written in both halves."""


def _for_each_chain(line: str) -> str:
    return "\n    ".join(line.format(f"%x{chain}", chain) for chain in range(CHAINS))


_ROUND = "\n    ".join(
    [_for_each_chain("fma.rn.f32 {0}, {0}, %factor, %seed;")] * (MULTIPLY_ADDS_PER_ROUND // CHAINS)
)

PTX = f"""
.version 6.3
.target sm_52
.address_size 64

// Independent chains of multiply-adds, in registers alone.
.visible .entry stress_compute(.param .u64 sink, .param .u32 rounds)
{{
    .reg .pred %more, %never;
    .reg .u32 %left, %thread;
    .reg .u64 %address;
    .reg .f32 %x<{CHAINS}>, %factor, %seed, %sum;

    ld.param.u32 %left, [rounds];
    mov.u32 %thread, %tid.x;
    cvt.rn.f32.u32 %seed, %thread;
    mov.f32 %factor, 0f3F7FFF00;
    {_for_each_chain("add.f32 {0}, %seed, {1}.0;")}
again:
    {_ROUND}
    sub.u32 %left, %left, 1;
    setp.ne.u32 %more, %left, 0;
    @%more bra again;
    // No sum is negative, but the compiler cannot know that, and so must keep the work.
    mov.f32 %sum, 0f00000000;
    {_for_each_chain("add.f32 %sum, %sum, {0};")}
    setp.lt.f32 %never, %sum, 0f00000000;
    ld.param.u64 %address, [sink];
    cvta.to.global.u64 %address, %address;
    @%never st.global.f32 [%address], %sum;
    ret;
}}

// Swaps `amount` bytes between a buffer's two halves, from `start` on and round again at the end. Each block
// takes an equal stretch, a row at a time. All three sizes are whole rows.
.visible .entry stress_bandwidth(.param .u64 buffer, .param .u64 half, .param .u64 start, .param .u64 amount)
{{
    .reg .pred %more, %beyond;
    .reg .u32 %block, %blocks, %thread, %rows, %row, %left, %a<4>, %b<4>;
    .reg .u64 %base, %size, %bytes, %low, %high;

    ld.param.u64 %size, [half];
    div.u64 %bytes, %size, {ROW_BYTES};
    cvt.u32.u64 %rows, %bytes;
    ld.param.u64 %bytes, [start];
    div.u64 %bytes, %bytes, {ROW_BYTES};
    cvt.u32.u64 %row, %bytes;
    ld.param.u64 %bytes, [amount];
    div.u64 %bytes, %bytes, {ROW_BYTES};
    cvt.u32.u64 %left, %bytes;
    mov.u32 %block, %ctaid.x;
    mov.u32 %blocks, %nctaid.x;
    mov.u32 %thread, %tid.x;
    div.u32 %left, %left, %blocks;
    mad.lo.u32 %row, %block, %left, %row;
    rem.u32 %row, %row, %rows;
    ld.param.u64 %base, [buffer];
    cvta.to.global.u64 %base, %base;
    mad.wide.u32 %base, %thread, {VECTOR_BYTES}, %base;
next:
    .pragma "nounroll";
    mad.wide.u32 %low, %row, {ROW_BYTES}, %base;
    add.u64 %high, %low, %size;
    ld.global.cg.v4.u32 {{%a0, %a1, %a2, %a3}}, [%low];
    ld.global.cg.v4.u32 {{%b0, %b1, %b2, %b3}}, [%high];
    st.global.cg.v4.u32 [%low], {{%b0, %b1, %b2, %b3}};
    st.global.cg.v4.u32 [%high], {{%a0, %a1, %a2, %a3}};
    add.u32 %row, %row, 1;
    setp.ge.u32 %beyond, %row, %rows;
    @%beyond mov.u32 %row, 0;
    setp.gt.u32 %more, %left, 1;
    sub.u32 %left, %left, 1;
    @%more bra next;
    ret;
}}
""".encode()
