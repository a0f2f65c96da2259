//! Objects whose target another controller keeps changing.

use super::*;

#[test]
fn a_fight_is_slowed_down_and_reported_and_an_edit_does_not_wait() {
    for syncer in SYNCERS {
        let (case, _daemon) = ObjectCase::running(&[syncer]);
        let item = case.manage("item", &case.item("item", "1"), json!({"watch": true}));
        case.settles(&item);
        let theirs = case.item("item", "theirs");
        eventually(|| {
            let changed = case.east.try_patch(&theirs, "?fieldManager=rival", &theirs);
            changed.unwrap();
            case.hub.condition(&item, "Synced")["status"] == "False"
        });
        case.fails(&item, "keeps being changed by the field manager rival");
        eventually(|| case.event_reasons(&item).contains(&"Conflict".into()));

        // The last change is still repaired, with nothing but a timer to wake the Object.
        case.east.patch(&theirs, &theirs);
        eventually_eq(|| case.value(case.east, "item"), "1");
        case.edit(&item, case.item("item", "2"));
        case.settles(&item);
        assert_eq!(case.value(case.east, "item"), "2");
    }
}

#[test]
fn a_target_that_keeps_being_deleted_is_created_ever_more_seldom_until_that_ends() {
    let (case, _daemon) = ObjectCase::running(&[]);
    let target = case.item("item", "1");
    let item = case.manage("item", &target, json!({"watch": true}));
    let mut was_held_back = false;
    for _ in 0..13 {
        eventually(|| {
            was_held_back |= case.hub.condition(&item, "Ready")["reason"] == "Creating";
            case.east.has(&target)
        });
        case.east.delete(&target);
    }
    case.fails(&item, "keeps being changed by someone");
    assert!(was_held_back);
    case.settles(&item);
    assert!(case.east.has(&target));
}
