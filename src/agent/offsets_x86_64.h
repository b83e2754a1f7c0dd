// The layouts that hooks_x86_64.S relies on. thread.h checks each against its structure.
#pragma once

#define THREAD_ARENA 32
#define THREAD_RECORD 40
#define THREAD_DEADLINE 48
#define THREAD_ENTRY_COST 56
#define THREAD_EXIT_COST 64
#define THREAD_ARENA_MASK 72
#define THREAD_TOP 4096
#define THREAD_FIRST_FRAME 8448
#define THREAD_DEEPEST_FAST_FRAME (THREAD_FIRST_FRAME + 512 * FRAME_SIZE)

#define FRAME_SLOT 0
#define FRAME_START 8
#define FRAME_NODE 16
#define FRAME_TOTALS 20
#define FRAME_SIZE 32
#define MAX_TAIL_CALLS 8

#define NODE_KEY 0
#define NODE_NEXT 8
#define NODE_TOTALS 12
#define NODE_CALLS 16
#define NODE_SELF 24
#define TOTALS_TOTAL 32
#define TOTALS_LONGEST 40
#define TOTALS_SINCE 48
#define TOTALS_ACTIVE 56

#define RECORD_LAST 128
#define RECORD_CLOCK 136
#define RECORD_CURRENT 144

#define ARENA_BUCKETS 0x1100000
#define BUCKET_MASK 0xfffff

#define THUNK_SIZE 16
#define THUNK_AREA_SIZE 0x800000
#define THUNK_TEMPLATE_SIZE 0x40000
#define SITE_INDEX_MASK 0x1fffff
