// Functions of joined.c in which a thread waits within the first five bytes.
    .intel_syntax noprefix
    .text

    .p2align 4
    .globl read_at_entry
    .type read_at_entry, @function
read_at_entry:
    .cfi_startproc
    xor eax, eax
    syscall
    nop
    ret
    .cfi_endproc
    .size read_at_entry, . - read_at_entry

    .p2align 4
    .globl spin_at_entry
    .type spin_at_entry, @function
spin_at_entry:
    .cfi_startproc
    nop
1:  pause
    cmp dword ptr [rdi], 0
    {disp32} je 1b
    ret
    .cfi_endproc
    .size spin_at_entry, . - spin_at_entry

    .section .note.GNU-stack, "", @progbits
