/* The memory of the MPS2 AN386 board. The example has no initialised variables to copy. */
MEMORY {
  CODE (rx) : ORIGIN = 0x00000000, LENGTH = 4M
  RAM (rw) : ORIGIN = 0x20000000, LENGTH = 4M
}
ENTRY(on_reset)
SECTIONS {
  .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) } > CODE
  .data : { *(.data*) } > RAM
  .bss : { bss_start = .; *(.bss*) *(COMMON) bss_end = .; } > RAM
  stack_top = ORIGIN(RAM) + LENGTH(RAM);
}
