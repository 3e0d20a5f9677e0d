/* Making the host less generous. Children inherit each restriction. */
#pragma once

/* process_vm_readv and process_vm_writev give EPERM, as they do under Yama. */
void refuse_cross_memory_attach(void);

void keep_to_one_core(void);
void die_with_parent(void);
