/* The gap gives the thunks a segment of their own. It is read-only, and so does not count against RLIMIT_DATA. */
SECTIONS { .sonde_thunks (ALIGN(4096) + 4096) (NOLOAD) : { *(.sonde_thunks) } } INSERT AFTER .bss;
