# A boot sector that starts one static Linux program, whose memory bochs.py has laid out on the hard disk.
# Of the system calls it has only those that such a program needs to compute and print.
        .intel_syntax noprefix
        .equ PAGE_TABLES, 0x1000
        .equ DISK, 0x1f0
        .equ CONSOLE, 0xe9
        .equ POWER, 0x8900

        .code16
        cli
        xor ax, ax
        mov ds, ax
        mov es, ax
        in al, 0x92                             # open the A20 gate
        or al, 2
        out 0x92, al

        mov di, PAGE_TABLES                     # map the first GiB to itself, as one page
        mov cx, 0x1000
        xor ax, ax
        rep stosw
        mov word ptr [PAGE_TABLES], PAGE_TABLES + 0x1003
        mov word ptr [PAGE_TABLES + 0x1000], 0x83
        mov eax, PAGE_TABLES
        mov cr3, eax
        mov eax, 0x40620                        # XSAVE, SSE and PAE
        mov cr4, eax
        mov ecx, 0xc0000080                     # long mode, and the syscall instruction
        mov eax, 0x101
        xor edx, edx
        wrmsr
        mov eax, 0x80000023                     # paging, protection and the FPU
        mov cr0, eax
        lgdt [segments_pointer]
        ljmp 8, offset start

        .code64
start:  mov edi, BASE
        xor ebx, ebx
sector: mov dx, DISK + 2                        # ask for one sector, number ebx
        mov al, 1
        out dx, al
        lea eax, [rbx + 0xe0000000 - (1 << 32)]
        .rept 4
        inc edx
        out dx, al
        shr eax, 8
        .endr
        inc edx
        mov al, 0x20
        out dx, al
ready:  in al, dx
        test al, 8
        jz ready
        mov dx, DISK
        mov ecx, 256
        rep insw
        inc ebx
        cmp edi, HEAP
        jb sector

        xor ecx, ecx                            # enable the registers up to AVX-512's
        mov eax, 0xe7
        xor edx, edx
        xsetbv
        mov ecx, 0xc0000082                     # where system calls go
        mov eax, offset system_call
        wrmsr
        dec ecx                                 # and in which segment
        xor eax, eax
        mov edx, 8
        wrmsr
        xor edx, edx
        mov esp, STACK
        mov eax, ENTRY
        jmp rax

# It must keep every register but rax, rcx and r11, and cannot use the program's stack.
system_call:
        mov r11, rcx
        mov [saved], rdx
        mov [saved + 8], rsi
        cmp eax, 1
        je write
        cmp eax, 12
        je brk
        cmp eax, 158
        je arch_prctl
        cmp eax, 231
        je exit_group
        cmp eax, 10                             # mprotect
        je succeed
        cmp eax, 202                            # futex: there is no other thread to wake
        je succeed
        mov rax, -38                            # ENOSYS
return: mov rdx, [saved]
        mov rsi, [saved + 8]
        jmp r11

write:  mov rax, rdx
        mov rcx, rdx
        mov dx, CONSOLE
        rep outsb
        jmp return

brk:    mov rax, rdi
        test rdi, rdi
        jnz return
        mov eax, HEAP
        jmp return

arch_prctl:                                     # only ever to set the base of thread-local storage
        mov ecx, 0xc0000100
        mov eax, esi
        xor edx, edx
        wrmsr
succeed:
        xor eax, eax
        jmp return

exit_group:
        mov esi, offset shutdown
        mov ecx, 8
        mov dx, POWER
        rep outsb
        hlt

shutdown:
        .ascii "Shutdown"
saved:  .quad 0, 0
segments:
        .quad 0, 0x00209a0000000000, 0x0000920000000000
segments_pointer:
        .word 23
        .long segments

        .org 510
        .word 0xaa55
