// Function entries that are hard to patch. entries.c calls each and checks what it returns.
    .intel_syntax noprefix
    .text

.macro FUNCTION name, alignment=4
    .globl \name
    .type \name, @function
    .p2align \alignment
\name:
    .cfi_startproc
.endm

.macro END name
    .cfi_endproc
    .size \name, . - \name
.endm

FUNCTION short_padded
    mov eax, edi
    ret
END short_padded

FUNCTION short_unpadded
    mov eax, edi
    ret
END short_unpadded
FUNCTION close_behind, 0
    lea eax, [rdi + 1]
    nop
    nop
    ret
END close_behind

FUNCTION marked
    endbr64
    lea eax, [rdi + 2]
    ret
END marked

// Counts edi down. The loop's head is the entry, and its branch lies beyond the patch.
FUNCTION loops_to_entry
1:  add esi, 1
    add esi, 2
    sub edi, 1
    jnz 1b
    mov eax, esi
    ret
END loops_to_entry

FUNCTION loops_into_patch
    xor eax, eax
1:  add eax, 2
    .fill 40, 1, 0x90
    sub edi, 1
    jnz 1b
    ret
END loops_into_patch

FUNCTION loops_from_afar
    xor eax, eax
1:  add eax, 2
    .fill 200, 1, 0x90
    sub edi, 1
    jnz 1b
    ret
END loops_from_afar

FUNCTION has_cold_block
    xor eax, eax
.Lagain:
    add eax, 5
    sub edi, 1
    jnz has_cold_block.cold
    ret
END has_cold_block

// Each case returns 10 more than the last, and case 0 is two bytes into the function.
FUNCTION table_into_patch
    .byte 0xeb, 3f - 1f  // A short jump, whatever the assembler prefers.
1:  mov eax, 10
    ret
2:  mov eax, 20
    ret
3:  lea rdx, [rip + 4f]
    movsxd rax, dword ptr [rdx + rdi * 4]
    add rax, rdx
    jmp rax
    .pushsection .rodata
    .p2align 2
4:  .long 1b - 4b, 2b - 4b
    .popsection
END table_into_patch

// Adds 11 to esi for each even turn and 1 for each odd one. A short jump leads back to its entry, three
// instructions after a case that only the table leads to.
FUNCTION loops_through_switch
1:  test edi, edi
    je 5f
    lea rdx, [rip + 4f]
    mov eax, edi
    and eax, 1
    movsxd rax, dword ptr [rdx + rax * 4]
    add rax, rdx
    jmp rax
2:  add esi, 10
3:  inc esi
    dec edi
    .byte 0xeb, 1b - 5f
5:  mov eax, esi
    ret
    .pushsection .rodata
    .p2align 2
4:  .long 2b - 4b, 3b - 4b
    .popsection
END loops_through_switch

FUNCTION shares_its_body
    mov eax, edi
.Lshared:
    add eax, 100
    ret
END shares_its_body

FUNCTION borrows_a_body
    lea eax, [rdi + 1000]
    jmp .Lshared
END borrows_a_body

// The same as the next, with room for a call in place.
FUNCTION calls_after_four_bytes
    sub rsp, 8
    .cfi_adjust_cfa_offset 8
    call return_address
1:  lea rdx, [rip + 1b]
    cmp rax, rdx
    sete al
    movzx eax, al
    add rsp, 8
    .cfi_adjust_cfa_offset -8
    ret
END calls_after_four_bytes

// Returns whether its callee saw the true return address.
FUNCTION calls_at_once
    push rax
    .cfi_adjust_cfa_offset 8
    call return_address
1:  lea rdx, [rip + 1b]
    cmp rax, rdx
    sete al
    movzx eax, al
    pop rdx
    .cfi_adjust_cfa_offset -8
    ret
END calls_at_once

FUNCTION return_address
    mov rax, [rsp]
    ret
END return_address

FUNCTION jumps_to_return_address
    jmp return_address
END jumps_to_return_address

FUNCTION jumps_by_pointer
    jmp rdi
END jumps_by_pointer

// Returns whether function(argument) yields its true return address.
FUNCTION sees_true_caller
    push rax
    .cfi_adjust_cfa_offset 8
    xchg rdi, rsi
    nop
    call rsi
1:  lea rdx, [rip + 1b]
    cmp rax, rdx
    sete al
    movzx eax, al
    pop rdx
    .cfi_adjust_cfa_offset -8
    ret
END sees_true_caller

FUNCTION calls_too_soon
    push rax
    .cfi_adjust_cfa_offset 8
    call rdi
    pop rdx
    .cfi_adjust_cfa_offset -8
    ret
END calls_too_soon

FUNCTION calls_through_memory
    push rax
    .cfi_adjust_cfa_offset 8
    call [rip + pointer]
    pop rdx
    .cfi_adjust_cfa_offset -8
    ret
END calls_through_memory

FUNCTION relative_with_immediate
    cmp dword ptr [rip + answer], 42
    sete al
    movzx eax, al
    ret
END relative_with_immediate

FUNCTION branches_at_once
    test edi, edi
    jz 1f
    ret
1:  mov eax, 9
    ret
END branches_at_once

FUNCTION starts_with_jrcxz
    jrcxz 1f
    xor eax, eax
    ret
1:  mov eax, 1
    ret
END starts_with_jrcxz

// Takes the carry flag, and returns it inverted.
FUNCTION inverts_carry
    cmc
    ret
END inverts_carry

FUNCTION untouched
    nop
    ret
END untouched

// Calls with a misaligned stack, and returns whether every register and the carry came through.
FUNCTION registers_survive
    .set value, 1
    .irp register, rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11
    mov \register, -value
    .set value, value + 1
    .endr
    call untouched
    stc
    call inverts_carry
    jc 1f
    call inverts_carry
    jnc 1f
    .set value, 1
    .irp register, rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11
    cmp \register, -value
    jne 1f
    .set value, value + 1
    .endr
    mov eax, 1
    ret
1:  xor eax, eax
    ret
END registers_survive

// A leaf with data in the red zone and live flags, which jumps to a block that has neither name nor frame.
FUNCTION has_nameless_block
    .irp depth, 8, 16, 24, 32, 96
    mov [rsp - \depth], rdi
    .endr
    cmp rdi, 5
    jmp .Lnameless
END has_nameless_block

    .section .text.unlikely, "ax", @progbits
    .type has_cold_block.cold, @function
has_cold_block.cold:
    .cfi_startproc
    add eax, 1
    jmp .Lagain
END has_cold_block.cold

    .p2align 4
.Lnameless:
    .cfi_startproc
    sete al
    movzx eax, al
    .irp depth, 8, 16, 24, 32, 96
    add rax, [rsp - \depth]
    .endr
    ret
    .cfi_endproc

    .data
pointer:
    .quad marked
answer:
    .long 42

    .section .note.GNU-stack, "", @progbits
