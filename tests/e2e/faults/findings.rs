//! What the seeded faults and the large fleets have shown, each by itself.
