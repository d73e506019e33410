// The fatbin that nvcc has made of access_patch.cu. It is empty in a build without nvcc.
    .section .rodata
    .balign 16
    .globl memguard_patch, memguard_patch_end
    .hidden memguard_patch, memguard_patch_end
memguard_patch:
    .incbin PATCH
memguard_patch_end:
    .section .note.GNU-stack, "", %progbits
