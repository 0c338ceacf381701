# Runs `cudafix repair` on one host, then on a quarter of them at a time, and stops at the first batch with a failure.
# In check mode it is a dry run of all the hosts at once, and shows each one's steps.
#
#   ansible-playbook -i inventory ansible/repair.yml --check
#
# docs/snapshots.md lists the variables.
- name: Repair the CUDA stack
  hosts: all
  gather_facts: false
  serial: "{{ '100%' if ansible_check_mode else cudafix_batches | default([1, '25%']) }}"
  max_fail_percentage: "{{ 100 if ansible_check_mode else 0 }}"
  become: "{{ cudafix_become | default(true) }}"
  tasks:
    - name: Run cudafix repair
      ansible.builtin.command:
        argv: >-
          {{ [cudafix_command | default('cudafix'), 'repair', '--json', '--dry-run' if ansible_check_mode else '--yes']
             + cudafix_flags | default([]) + cudafix_repair_flags | default([]) }}
        expand_argument_vars: false
      check_mode: false # a dry run has to run
      register: repair
      # The verdict comes below, once the report has been shown. With no report, cudafix refused or is not there.
      failed_when: not repair.stdout | default('')
      changed_when: >-
        repair.stdout | default('') != '' and
        ((repair.stdout | from_json).steps | rejectattr('manual') | list if ansible_check_mode
         else (repair.stdout | from_json).done) | length > 0

    - name: Read its report
      ansible.builtin.set_fact:
        cudafix_report: "{{ repair.stdout | from_json }}"

    - name: Show the steps
      ansible.builtin.debug:
        msg:
          done: "{{ cudafix_report.done | default([]) }}"
          to_do: "{{ cudafix_report.steps | rejectattr('manual') | map(attribute='title') | list }}"
          by_hand: "{{ cudafix_report.steps | selectattr('manual') | map(attribute='title') | list }}"
      when: cudafix_report.steps | length > 0 or repair is changed

    # Status 3 waits on a person, such as for a reboot. That is no reason to leave the other hosts broken.
    - name: Stop if an error is left
      ansible.builtin.fail:
        msg: >-
          {{ cudafix_report.failure or cudafix_report.findings | map(attribute='summary') | join('; ') }}.
          On the host, `cudafix check` tells more, and `cudafix undo` takes the run back.
      when: repair.rc not in [0, 3]
