// The code that runs at each hooked entry and return.
//
// sonde_enter and sonde_leave are the fast paths, for the usual case: a known return address, a path already
// in the tree, and frames in step with the stack. They change no frame until they know that it is that case;
// otherwise call_stack.cc does the job. Stores limit their speed, so they save and use only five registers.
// Both leave every register and flag as they found it, because -fipa-ra callers and hand-written assembly
// keep values in any of them. They save into the red zone, which is free at an entry or return and which
// signal handlers skip.
#include "port/agent_offsets.h"

    .intel_syntax noprefix
    .text

.macro FUNCTION name
    .globl \name
    .hidden \name
    .type \name, @function
    .p2align 6
\name:
    .cfi_startproc
.endm

.macro LABEL name
    .globl \name
    .hidden \name
\name:
.endm

.macro END name
    .cfi_endproc
    .size \name, . - \name
.endm

// Where values are saved: below the return address, in the order of struct Registers.
#define OPERAND [rsp - 8]
#define RESUME [rsp - 16]
#define RAX [rsp - 24]
#define FLAGS [rsp - 32]
#define R9 [rsp - 56]
#define R8 [rsp - 64]
#define RCX [rsp - 72]
#define RDX [rsp - 80]
#define RSI [rsp - 88]
#define RDI [rsp - 96]
#define THUNK [rsp - 104]
#define TICKS [rsp - 112]
#define REGISTERS_SIZE 112

// Needs rax saved. lahf and sahf cost a cycle each, where popf costs twenty.
.macro SAVE_SCRATCH
    mov RDI, rdi
    mov RSI, rsi
    mov RDX, rdx
    mov RCX, rcx
    lahf
    seto al
    mov FLAGS, eax
.endm

.macro RESTORE_SCRATCH
    mov eax, FLAGS
    add al, 127
    sahf
    mov rdi, RDI
    mov rsi, RSI
    mov rdx, RDX
    mov rcx, RCX
    mov rax, RAX
.endm

// Calls handler(Registers&) after SAVE_SCRATCH, whatever the stack's alignment.
.macro CALL_HANDLER handler
    mov [rsp - 40], r11
    mov [rsp - 48], r10
    mov R9, r9
    mov R8, r8
    lea rdi, [rsp - REGISTERS_SIZE]
    mov rsp, rdi
    .cfi_adjust_cfa_offset REGISTERS_SIZE
    push rbp
    .cfi_adjust_cfa_offset 8
    .cfi_rel_offset rbp, 0
    mov rbp, rsp
    .cfi_def_cfa_register rbp
    .irp register, rbx, r12, r13, r14, r15
    push \register
    .endr
    and rsp, -16
    call \handler
    leave
    .cfi_def_cfa rsp, REGISTERS_SIZE + 8
    .cfi_restore rbp
    add rsp, REGISTERS_SIZE
    .cfi_def_cfa_offset 8
    mov r11, [rsp - 40]
    mov r10, [rsp - 48]
    mov r9, R9
    mov r8, R8
.endm

// Reads the clock first, so that the loads which follow overlap it. Leaves rsi = the time-stamp counter,
// rcx = the Thread and rdi = its top frame, with the scratch registers and flags saved.
.macro READ_CLOCK
    mov RDX, rdx
    mov RCX, rcx
    mov eax, 0  // A time before every other, which forces the slow path.
    mov edx, 0
    mov ecx, [rip + sonde_uses_counter]
    jrcxz 8f  // Unlike test, jrcxz leaves the flags alone.
    rdtsc
8:
.endm

.macro BEGIN_TIMED
    READ_CLOCK
    mov rcx, [rip + sonde_thread@gottpoff]
    mov rcx, fs:[rcx]
    mov RDI, rdi
    mov edi, [rcx + THREAD_TOP]
    mov RSI, rsi
    mov esi, eax
    lahf
    seto al
    mov FLAGS, eax
    add rdi, rcx
    shl rdx, 32
    or rsi, rdx
.endm

// The same for an injected agent. gs leads to a Thread, which is this thread's own if it has its control
// block.
.macro BEGIN_TIMED_INJECTED
    READ_CLOCK
    mov RDI, rdi
    mov RSI, rsi
    mov esi, eax
    lahf
    seto al
    mov FLAGS, eax
    mov rdi, fs:[0]
    mov rcx, gs:[THREAD_SELF]
    cmp rdi, gs:[THREAD_CONTROL_BLOCK]
    cmovne rcx, [rip + sonde_no_thread]
    mov edi, [rcx + THREAD_TOP]
    add rdi, rcx
    shl rdx, 32
    or rsi, rdx
.endm

// Charges the time since the last event to the top frame's node, less that event's cost: a hook does
// its work after it reads the clock. `cost` is this event's. Leaves rax = the thread's clock. A signal
// handler that has run since rdtsc has moved `last` on, and forces the slow path.
.macro CHARGE name, cost, slow
    cmp rsi, [rcx + THREAD_DEADLINE]
    jae \slow
    mov rdx, [rcx + THREAD_RECORD]
    mov rax, rsi
    sub rax, [rdx + RECORD_LAST]
    js \slow\()_without_ticks
    mov [rdx + RECORD_LAST], rsi
    cmp dword ptr [rcx + THREAD_LOG_MASK], 0
    jne .Llog_\name
.Llogged_\name:
    sub rax, [rcx + THREAD_LAST_COST]
    mov rsi, [rcx + \cost]
    mov [rcx + THREAD_LAST_COST], rsi
    mov esi, [rdi + FRAME_NODE]
    add rsi, [rcx + THREAD_ARENA]
    add [rsi + NODE_SELF], rax
    add rax, [rdx + RECORD_CLOCK]
    mov [rdx + RECORD_CLOCK], rax
.endm

// The out-of-line part of CHARGE, which does what log_interval() does.
.macro LOG_INTERVAL name
.Llog_\name:
    mov edx, [rdx + RECORD_LOGGED]
    and edx, [rcx + THREAD_LOG_MASK]
    shl edx, 4
    add rdx, [rcx + THREAD_LOG]
    mov [rdx + INTERVAL_END], rsi
    mov esi, [rdi + FRAME_NODE]
    mov [rdx + INTERVAL_NODE], rsi
    mov rdx, [rcx + THREAD_HAS_COUNTED]
    cmp dword ptr [rdx], 0
    je 7f
    mov dword ptr [rdx], 0
    add rsi, [rcx + THREAD_ARENA]
    bts qword ptr [rsi + NODE_CALLS], 63
7:  mov rdx, [rcx + THREAD_RECORD]
    inc dword ptr [rdx + RECORD_LOGGED]
    jmp .Llogged_\name
.endm

// Finds the child of the top frame's node for this function. Leaves edx = its offset, and rsi = the arena.
// The rest of a bucket's chain is searched out of line, since taken branches evict the program's own from the
// predictor.
.macro FIND_NODE name
    cmp dword ptr [rcx + THREAD_TOP], THREAD_DEEPEST_FAST_FRAME
    jae .Lenter_slowly_once_charged
    mov esi, OPERAND
    mov eax, [rdi + FRAME_NODE]
    mov edx, eax
    shr edx, 5
    lea edx, [rdx + rdx * 2]
    add edx, esi
    and edx, BUCKET_MASK
    shl rsi, 32
    or rax, rsi
    mov rsi, [rcx + THREAD_ARENA]
    mov edx, [rsi + rdx * 4 + ARENA_BUCKETS]
    and edx, [rip + sonde_cell_mask]
    cmp rax, [rsi + rdx + NODE_KEY]
    jne .Lsearch_\name
.Lfound_\name:
.endm

.macro SEARCH_CHAIN name
.Lsearch_\name:
    .rept 6
    mov edx, [rsi + rdx + NODE_NEXT]
    and edx, [rip + sonde_cell_mask]
    cmp rax, [rsi + rdx + NODE_KEY]
    je .Lfound_\name
    .endr
    jmp .Lenter_slowly_once_charged
.endm

// Opens a frame for what FIND_NODE found, unless the function is due for a review.
.macro PUSH_FRAME
    mov eax, [rsi + rdx + NODE_TOTALS]
    and eax, [rip + sonde_cell_mask]
    dec dword ptr [rsi + rax + TOTALS_CALLS_TO_REVIEW]
    jle .Lenter_slowly_once_charged
    inc qword ptr [rsi + rdx + NODE_CALLS]
    mov rax, [rcx + THREAD_RECORD]
    add dword ptr [rcx + THREAD_TOP], FRAME_SIZE
    mov [rdi + FRAME_SIZE + FRAME_NODE], edx
    mov [rax + RECORD_CURRENT], edx
    mov edx, [rsi + rdx + NODE_TOTALS]
    and edx, [rip + sonde_cell_mask]
    mov [rdi + FRAME_SIZE + FRAME_TOTALS], edx
    mov rax, [rax + RECORD_CLOCK]
    mov [rdi + FRAME_SIZE + FRAME_START], rax
    mov ecx, [rsi + rdx + TOTALS_ACTIVE]
    test ecx, ecx
    cmovnz rax, [rsi + rdx + TOTALS_SINCE]
    inc ecx
    mov [rsi + rdx + TOTALS_ACTIVE], ecx
    mov [rsi + rdx + TOTALS_SINCE], rax
    mov [rdi + FRAME_SIZE + FRAME_SLOT], rsp
.endm

.macro BEGIN_ENTRY
    mov RESUME, rax
    SAVE_SCRATCH
.endm

FUNCTION sonde_enter
    mov RESUME, rax
    BEGIN_TIMED
.Lenter_with_thread:
    cmp [rdi + FRAME_SLOT], rsp
    jbe .Ltail_call
    CHARGE call, THREAD_ENTRY_COST, .Lenter_slowly
    mov rdx, [rsp]
    and edx, [rip + sonde_site_mask]
    add rdx, [rip + sonde_site_index]
    lea rsi, [rip + sonde_thunks]
    mov eax, [rdx]
    add rax, rsi
    mov THUNK, rax
    mov rax, [rax + THUNK_AREA_SIZE]
    cmp rax, [rsp]
    jne .Lsearch_sites
.Lfound_site:
    FIND_NODE call
    PUSH_FRAME
.Lenter_by_thunk:
    RESTORE_SCRATCH
    // The thunk's call puts a return address of its own in the slot, so stack arguments stay in place and
    // the processor's return predictor stays in step. To leave a process, the keeper copies the instruction
    // at sonde_skip_thunk here, so that no hook in progress redirects one more return.
    LABEL sonde_take_thunk
    lea rsp, [rsp + 8]
    .cfi_def_cfa_offset 0
    LABEL sonde_jump_to_thunk
    jmp [rsp - 112]
    .cfi_def_cfa_offset 8

    // In a tail call the top frame has this slot, and its thunk is still in it. That thunk will end both
    // calls.
.Ltail_call:
    jne .Lenter_slowly
    mov rdx, [rsp]
    lea rax, [rip + sonde_thunks]
    sub rdx, rax
    cmp rdx, THUNK_AREA_SIZE
    jae .Lenter_slowly
    cmp [rdi - (MAX_TAIL_CALLS - 1) * FRAME_SIZE + FRAME_SLOT], rsp
    je .Lenter_slowly
    CHARGE tail_call, THREAD_ENTRY_COST, .Lenter_slowly
    FIND_NODE tail_call
    PUSH_FRAME
    RESTORE_SCRATCH
    jmp RESUME

    SEARCH_CHAIN call
    SEARCH_CHAIN tail_call
    LOG_INTERVAL call
    LOG_INTERVAL tail_call

.Lsearch_sites:
    .rept FAST_SITE_PROBES - 1
    add rdx, 4
    mov eax, [rdx]
    add rax, rsi
    mov THUNK, rax
    mov rax, [rax + THUNK_AREA_SIZE]
    cmp rax, [rsp]
    je .Lfound_site
    .endr

.Lenter_slowly_once_charged:
    mov esi, 1  // A time long past, which leaves nothing to charge.
.Lenter_slowly:
    mov TICKS, rsi
    jmp 1f
.Lenter_slowly_without_ticks:
    mov qword ptr TICKS, 0
1:  mov qword ptr THUNK, 0
    CALL_HANDLER sonde_on_enter
    cmp qword ptr THUNK, 0
    jne .Lenter_by_thunk
    RESTORE_SCRATCH
    LABEL sonde_skip_thunk
    jmp RESUME
    LABEL sonde_skip_thunk_end
END sonde_enter

FUNCTION sonde_enter_injected
    mov RESUME, rax
    BEGIN_TIMED_INJECTED
    jmp .Lenter_with_thread
END sonde_enter_injected

// sonde_enter for a run that reads no clock.
FUNCTION sonde_enter_without_clock
    BEGIN_ENTRY
    jmp .Lenter_slowly_without_ticks
END sonde_enter_without_clock

// A thunk jumps here with the real return address back in the slot.
FUNCTION sonde_leave
    mov RAX, rax
    BEGIN_TIMED
.Lleave_with_thread:
    cmp [rdi + FRAME_SLOT], rsp
    jne .Lleave_slowly
    CHARGE leave, THREAD_EXIT_COST, .Lleave_slowly
1:  mov qword ptr [rdi + FRAME_SLOT], 0
    mov esi, [rdi + FRAME_TOTALS]
    add rsi, [rcx + THREAD_ARENA]
    mov rdx, rax
    sub rdx, [rdi + FRAME_START]
    cmp rdx, [rsi + TOTALS_LONGEST]
    jg 4f
2:  dec dword ptr [rsi + TOTALS_ACTIVE]
    cmovnz rdx, [rdi + FRAME_SLOT]  // Zero: a call within another of its function adds nothing.
    add [rsi + TOTALS_TOTAL], rdx
    sub rdi, FRAME_SIZE
    // This is no subtraction in place, since a signal handler on an unknown stack may have closed frames.
    mov edx, edi
    sub edx, ecx
    mov [rcx + THREAD_TOP], edx
    cmp [rdi + FRAME_SLOT], rsp
    je 1b
    mov edx, [rdi + FRAME_NODE]
    mov rsi, [rcx + THREAD_RECORD]
    mov [rsi + RECORD_CURRENT], edx
    RESTORE_SCRATCH
    ret
4:  mov [rsi + TOTALS_LONGEST], rdx
    jmp 2b
    LOG_INTERVAL leave
.Lleave_slowly_without_ticks:
    xor esi, esi
.Lleave_slowly:
    mov TICKS, rsi
    CALL_HANDLER sonde_on_leave
    RESTORE_SCRATCH
    ret
END sonde_leave

FUNCTION sonde_leave_injected
    mov RAX, rax
    BEGIN_TIMED_INJECTED
    jmp .Lleave_with_thread
END sonde_leave_injected

FUNCTION sonde_leave_without_clock
    mov RAX, rax
    SAVE_SCRATCH
    jmp .Lleave_slowly_without_ticks
END sonde_leave_without_clock

// An entry that runs a handler and goes on, with no frame.
.macro PLAIN_ENTRY name, handler
FUNCTION \name
    BEGIN_ENTRY
    CALL_HANDLER \handler
    RESTORE_SCRATCH
    jmp RESUME
END \name
.endm

PLAIN_ENTRY sonde_note, sonde_on_note
PLAIN_ENTRY sonde_first_count, sonde_on_first_count
PLAIN_ENTRY sonde_script, sonde_on_script
PLAIN_ENTRY sonde_service, sonde_on_service

// An entry from one of Go's stubs, which cannot spare any stack. r12 points at the operand, and the code to go on
// with follows that. r13 and the flags are free. If all of the agent's stacks are taken, it waits for one.
.macro GO_ENTRY name, handler
FUNCTION \name
    .cfi_undefined rip
1:  bsf r13, [rip + sonde_free_go_stacks]
    jnz 2f
    pause
    jmp 1b
2:  lock btr [rip + sonde_free_go_stacks], r13
    jnc 1b
    inc r13
    shl r13, GO_STACK_SHIFT
    add r13, [rip + sonde_go_stacks]
    xchg rsp, r13
    push r13
    mov RAX, rax
    mov eax, [r12]
    mov OPERAND, eax
    SAVE_SCRATCH
    CALL_HANDLER \handler
    RESTORE_SCRATCH
    mov r13, rsp
    pop rsp
    sub r13, [rip + sonde_go_stacks]
    shr r13, GO_STACK_SHIFT
    lock bts [rip + sonde_free_go_stacks], r13
    add r12, 4
    jmp r12
END \name
.endm

GO_ENTRY sonde_go_count, sonde_on_go_count
GO_ENTRY sonde_go_service, sonde_on_go_service

// Where a service sends a call that it has answered itself.
FUNCTION sonde_return
    ret
END sonde_return

// long sonde_system_call(long number, const long* arguments, long mark). The agent's mark in r15 keeps the call out
// of a trace.
FUNCTION sonde_system_call
    push r15
    .cfi_adjust_cfa_offset 8
    .cfi_rel_offset r15, 0
    mov r15, rsp
    xor r15, rdx
    mov rax, rdi
    mov rdi, [rsi]
    mov rdx, [rsi + 16]
    mov r10, [rsi + 24]
    mov r8, [rsi + 32]
    mov r9, [rsi + 40]
    mov rsi, [rsi + 8]
    syscall
    LABEL sonde_after_system_call
    pop r15
    .cfi_adjust_cfa_offset -8
    .cfi_restore r15
    ret
END sonde_system_call

// Where sonde sends a thread whose system call it has cut short; see transfers.cc. The call's number is in
// r11, and the place that it was to return to is in rcx.
FUNCTION sonde_finish_transfer
    .cfi_def_cfa_offset 0
    .cfi_register rip, rcx
    lea rsp, [rsp - 128]
    .cfi_adjust_cfa_offset 128
    push rcx
    .cfi_adjust_cfa_offset 8
    .cfi_rel_offset rip, 0
    lea rcx, [rip + sonde_finish_transfer]  // The keeper finds the address to return to by this mark.
    push rcx
    .cfi_adjust_cfa_offset 8
    pushfq
    .cfi_adjust_cfa_offset 8
    .irp register, r9, r8, r10, rdx, rsi, rdi, rbp
    push \register
    .cfi_adjust_cfa_offset 8
    .endr
    .cfi_rel_offset rbp, 0
    mov rbp, rsp
    .cfi_def_cfa_register rbp
    and rsp, -16
    mov rdi, r11
    lea rsi, [rbp + 8]
    mov rdx, rax
    call sonde_on_finish_transfer
    mov rsp, rbp
    .cfi_def_cfa_register rsp
    pop rbp
    .cfi_adjust_cfa_offset -8
    .cfi_restore rbp
    .irp register, rdi, rsi, rdx, r10, r8, r9
    pop \register
    .cfi_adjust_cfa_offset -8
    .endr
    popfq
    .cfi_adjust_cfa_offset -8
    pop rcx
    .cfi_adjust_cfa_offset -8
    ret 128
END sonde_finish_transfer

// What calibration times: an empty function, hooked as a plan would hook it. sonde_return is the bare one.
.macro CALIBRATION name, enter
FUNCTION \name
    jmp 1f
    .p2align 6
1:  mov RAX, rax
    mov dword ptr OPERAND, 1  // kCalibrationFunction
    lea rax, [rip + 2f]
    jmp \enter
2:  jmp sonde_return
END \name
.endm

CALIBRATION sonde_calibration_hooked, sonde_enter
CALIBRATION sonde_calibration_injected, sonde_enter_injected

// Where the keeper sends a borrowed thread, on a stack of the agent's own. The thread then spins until the
// keeper takes it back, since a trap or a system call could have effects that the program would see.
FUNCTION sonde_obey
    .cfi_undefined rip
    call sonde_on_order
1:  pause
    jmp 1b
END sonde_obey

// Where the keeper sends a program that is at its first instruction. The kernel starts one with zeros in its
// registers, and the C library would call what it finds in rdx.
FUNCTION sonde_start_program
    .cfi_undefined rip
    call sonde_on_program_start
    mov [rsp - 8], rax
    .irp register, eax, ecx, edx, esi, edi, r8d, r9d, r10d, r11d
    xor \register, \register
    .endr
    jmp [rsp - 8]
END sonde_start_program

// Each thunk finds its real return address THUNK_AREA_SIZE bytes after itself, so mapping this
// template over and over fills the area.
    .section .text.thunk_template, "ax", @progbits
    .globl sonde_thunk_template
    .hidden sonde_thunk_template
    .p2align 12
sonde_thunk_template:
    .rept THUNK_TEMPLATE_SIZE / THUNK_SIZE - 1
    call [rsp - 24]
    push [rip + THUNK_AREA_SIZE - 10]
    {disp32} jmp 1f
    int3
    .endr
    // One indirect jump serves them all, since the processor predicts only so many.
    .fill 10, 1, 0xcc
1:  jmp [rip + THUNK_AREA_SIZE - 8]

// The area lies inside the agent's own image, so every unwinder finds its table. image.ld puts it last.
    .section .sonde_thunks, "a", @nobits
    .globl sonde_thunks
    .hidden sonde_thunks
    .p2align 12
sonde_thunks:
    .skip 2 * THUNK_AREA_SIZE

// sonde writes its heartbeat here, in the agent's file; see protocol.h.
    .section .sonde_heartbeat, "a", @progbits
    .globl sonde_heartbeat
    .hidden sonde_heartbeat
    .p2align 2
sonde_heartbeat:
    .long 0

#define DW_CFA_def_cfa 0x0c
#define DW_CFA_expression 0x10
#define DW_CFA_val_expression 0x16
#define DW_OP_const1s 0x09
#define DW_OP_drop 0x13
#define DW_OP_and 0x1a
#define DW_OP_plus 0x22
#define DW_OP_plus_uconst 0x23
#define DW_OP_shl 0x24
#define DW_OP_bra 0x28
#define DW_OP_ge 0x2a
#define DW_OP_lit(n) (0x30 + n)
#define DW_OP_breg(n) (0x70 + n)
#define DWARF_RSP 7
#define DWARF_RIP 16

    // The unwind table of the whole thunk area: one CIE and one FDE, written by hand.
    .section .eh_frame, "a", @unwind
.Lcie:
    .long .Lcie_end - 1f
1:  .long 0
    .byte 1
    .asciz "zR"
    .uleb128 1
    .sleb128 -8
    .byte DWARF_RIP
    .byte 1, 0x1b  // Addresses are signed, 32 bits and relative.
    .p2align 3, 0
.Lcie_end:
    .long .Lfde_end - 1f
1:  .long 1b - .Lcie
    .long sonde_thunks - .
    .long THUNK_AREA_SIZE
    .byte 0
    // A thunk takes no stack, but libgcc tells frames apart by their CFA. No real frame has this one.
    .byte DW_CFA_def_cfa, DWARF_RSP, 4
    // The caller's rsp is ours, or 8 more once the push at offset 4 has run.
    .byte DW_CFA_val_expression, DWARF_RSP, 2f - 1f
1:  .byte DW_OP_breg(DWARF_RSP), 0, DW_OP_breg(DWARF_RIP), 0, DW_OP_lit(15), DW_OP_and
    .byte DW_OP_lit(10), DW_OP_ge, DW_OP_lit(3), DW_OP_shl, DW_OP_plus
    // The return address is in the thunk's entry, or on the stack once it has been pushed.
2:  .byte DW_CFA_expression, DWARF_RIP, 2f - 1f
1:  .byte DW_OP_breg(DWARF_RSP), 0, DW_OP_breg(DWARF_RIP), 0, DW_OP_lit(15), DW_OP_and
    .byte DW_OP_lit(10), DW_OP_ge, DW_OP_bra
    .short 2f - 3f
3:  .byte DW_OP_drop, DW_OP_breg(DWARF_RIP), 0, DW_OP_const1s, -THUNK_SIZE, DW_OP_and, DW_OP_plus_uconst
    .uleb128 THUNK_AREA_SIZE
2:  .p2align 3, 0
.Lfde_end:

    .section .note.GNU-stack, "", @progbits
