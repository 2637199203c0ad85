//! The cases of the contract. Each takes a fresh [`place::Place`].

pub mod cancelling;
pub mod closing;
pub mod crowds;
pub mod exclusion;
pub mod fixed;
pub mod jobs;
pub mod leaders;
pub mod once;
pub mod operating;
pub mod partitions;
pub mod place;
pub mod rates;
pub mod reentry;
pub mod renewal;
pub mod settings;
pub mod ticks;
pub mod travel;
pub mod values;
pub mod waiting;
pub mod weights;

macro_rules! contract {
    ($store:ident: $topology:ident) => {
        mod $store {
            contract!($topology, exclusion:
                one_of_many_tries_wins
                contenders_lose_no_update_and_tokens_rise
                many_names_at_once_are_each_held_and_freed
                busy_names_the_holder
                every_way_out_of_a_body_releases
                names_and_holders_are_kept_literally
                bad_input_is_named_and_changes_nothing
            );
            contract!($topology, renewal:
                leases_outlive_a_runtime_blocked_for_three_ttls
                a_dead_holder_is_replaced_and_reported_once
                a_dead_holder_is_reported_to_the_first_caller_that_starts
                max_hold_ends_a_hung_holder_before_the_next_enters
                cancelled_acquires_leave_nothing_behind
                closing_lets_a_body_finish_and_refuses_the_rest
            );
            contract!($topology, waiting:
                waiters_are_served_in_order_of_arrival
                a_try_does_not_jump_the_queue
                a_waiter_keeps_its_place_and_then_gets_its_whole_ttl
                a_waiter_that_gives_up_leaves_the_queue
                a_crowd_of_local_waiters_takes_a_few_places
                readers_share_and_never_starve_a_writer
                callers_wait_outside_a_full_document
                a_semaphore_admits_the_lowest_limit_of_its_holders
                several_names_in_any_order_do_not_deadlock
                max_hold_starts_when_every_name_is_granted
            );
            contract!($topology, crowds:
                a_crowd_queues_behind_the_document_and_is_served
                a_crowd_runs_a_job_once
            );
            contract!($topology, reentry:
                taking_a_lock_inside_itself_fails_or_shares
                bodies_that_share_a_lease_take_turns
                the_lock_is_kept_until_the_last_body_ends
                dropping_the_last_body_cancels_the_lease
                a_shared_lease_without_a_body_is_lost_when_the_bodies_end
                a_caller_inside_a_body_can_queue_like_a_stranger
            );
            contract!($topology, cancelling:
                a_dropped_body_keeps_its_lock_for_a_margin_and_is_reported
                the_margin_of_a_dropped_body_needs_no_client
                a_body_that_drops_an_inner_one_still_succeeds
            );
            contract!($topology, once:
                a_success_is_remembered_and_a_failure_is_not
                a_job_runs_again_when_it_is_no_longer_remembered
                a_body_that_releases_its_lease_is_still_marked
                those_who_wait_for_a_job_are_done_with_it
                a_job_can_be_remembered_for_ever_and_is_not_listed
                a_run_that_is_forgotten_on_its_way_leaves_the_job_due
            );
            contract!($topology, ticks:
                a_tick_is_done_after_one_success
                a_crowd_gets_a_tick_s_attempts_and_no_more
                force_runs_whatever_is_marked_and_leaves_the_mark
                a_shared_job_several_names_and_a_leader_can_keep_a_history
                the_history_tells_a_loss_from_a_cancellation_and_a_death
                a_schedule_runs_each_tick_in_one_client_until_it_stops
                a_job_that_stops_at_its_signal_is_interrupted_and_not_counted
                a_history_keeps_a_panic_s_message_and_no_secret
                runs_that_share_a_semaphore_are_all_recorded
            );
            contract!($topology, jobs:
                jobs_are_listed_by_prefix_with_their_states
                a_pause_holds_for_every_client_but_not_for_a_forced_run
                one_schedule_takes_a_trigger_and_a_drain_waits_for_its_run
                a_client_runs_no_more_than_its_max_jobs
            );
            contract!($topology, values:
                every_caller_gets_the_one_value_until_it_is_forgotten
                nobody_gets_the_value_of_another_run
                a_value_that_cannot_be_stored_marks_nothing
                nobody_who_comes_after_forget_gets_the_value_that_was_on_its_way
                many_who_forget_one_token_cause_one_new_run
                a_value_can_say_how_long_it_lasts_or_follow_ticks
                everyone_gets_the_json_form_and_nobody_a_partial_value
            );
            contract!($topology, fixed:
                only_the_holder_releases_and_extends
                a_name_is_an_identity_that_any_client_may_use
                a_late_release_does_not_touch_a_successor
                the_status_says_expired_once
                a_fixed_lease_can_wait_its_turn
            );
            contract!($topology, travel:
                a_detached_lease_keeps_the_lock_and_one_caller_resumes_it
                a_stale_handle_does_not_touch_a_successor
                a_body_can_pass_its_lease_on
                a_bad_handle_is_refused
            );
            contract!($topology, weights:
                light_callers_do_not_pass_a_heavy_one
                a_weighted_lease_is_one_lease
                the_heaviest_callers_take_turns
            );
            contract!($topology, leaders:
                one_candidate_leads_and_hands_over_when_it_stops
                a_leader_stands_again_after_an_error_or_a_loss
                a_watcher_sees_each_holder_and_no_dead_one
            );
            contract!($topology, rates:
                clients_share_one_rate_and_its_callers_go_in_order
                a_wait_that_cannot_be_met_uses_up_nothing
                a_back_off_holds_for_every_client
                a_lock_with_a_rate_waits_for_both
                a_closing_refuses_those_who_wait_for_a_rate
            );
            contract!($topology, partitions:
                partitions_are_shared_evenly_and_handed_over
                a_failed_body_is_reported_and_runs_again
                bad_partitions_are_refused
            );
            contract!($topology, closing:
                calls_under_way_finish_within_the_grace
                closing_ends_at_its_timeout_and_can_release
            );
            contract!($topology, settings:
                a_prefix_is_stored_and_never_shown
                a_prefix_must_end_in_a_separator
                defaults_fill_in_what_a_request_leaves_out
                a_ping_succeeds_until_the_client_closes
            );
            contract!($topology, operating:
                a_revoked_holder_is_told_and_keeps_others_out_until_it_lets_go
                a_body_that_was_revoked_unawares_ends_as_lost
                a_revoked_waiter_is_refused
                list_pages_through_a_prefix_in_order
            );
        }
    };
    (Sharded, $file:ident: $($case:ident)*) => {$(
        contract!(#[ignore = "a cluster is slow, and its cases take turns"] Sharded, $file::$case);
    )*};
    ($topology:ident, $file:ident: $($case:ident)*) => {$(
        contract!($topology, $file::$case);
    )*};
    ($(#[$attribute:meta])? $topology:ident, $file:ident::$case:ident) => {
        #[tokio::test]
        $(#[$attribute])?
        async fn $case() {
            let topology = mongo_locked_rig::Topology::$topology;
            let _turn = super::suite::place::take_turn(topology).await;
            let case = super::suite::$file::$case(super::suite::place::Place::new(topology).await);
            tokio::time::timeout(std::time::Duration::from_mins(3), case).await.expect("the case hung");
        }
    };
}
