// Keeps streams behind the CPU for just as long as a test needs, however slow the machine is.
//
// A hold is a host function. It ends when the test releases it, or as soon as memguard sleeps, which it does
// only inside a call that waits for queued work. So a racy call always finds the earlier work pending, and a
// guarded one is never stuck. A program that waits for a held stream by itself must release it first.
//
// These have C names, and libhold.so has them for programs in Python, which preload it.
#pragma once

extern "C" {

// The argument of one wait_for_release.
void* new_hold();
// The same for a race of the CPU with an upload. A host function that has an argument, or ends while memguard
// watches, may have filled the source. So this is null, and no wait ends it before memguard's next finding.
void* new_hold_before_an_upload();
// The host function. It gives way after 5 s, so that a mistaken test ends.
void wait_for_release(void* hold);
// Ends all holds so far.
void release_holds();
// The same once memguard's log has grown, or at once without one. It is for a finding that a call makes just
// before the driver blocks it.
void release_holds_at_a_finding();
// How often memguard has waited while a stream was held, since this was last asked.
int take_waits_for_holds();
}
