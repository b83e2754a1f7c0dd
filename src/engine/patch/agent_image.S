// The agent's shared object, carried inside sonde. It reaches each target as a memory file, so sonde
// is one file that works from anywhere, for programs that change user or root directory too.
    .section .rodata
    .globl sonde_agent_image, sonde_agent_image_end
sonde_agent_image:
    .incbin AGENT_FILE
sonde_agent_image_end:

    .section .note.GNU-stack, "", @progbits
